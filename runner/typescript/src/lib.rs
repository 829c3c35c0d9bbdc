//! Turns TypeScript into JavaScript that Node 20 can run. Types are erased, not checked.

use std::path::Path;

use oxc_allocator::Allocator;
use oxc_codegen::{Codegen, CodegenOptions};
use oxc_parser::Parser;
use oxc_semantic::SemanticBuilder;
use oxc_span::SourceType;
use oxc_transformer::{TransformOptions, Transformer};

/// The first syntax error in a source file.
#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

/// Returns an ES module with an inline source map, so that stack traces name the author's lines.
pub fn transpile(path: &Path, source: &str) -> Result<String, SyntaxError> {
    let allocator = Allocator::default();
    let parsed = Parser::new(&allocator, source, SourceType::ts().with_module(true)).parse();
    let mut diagnostics = parsed.diagnostics;
    let mut program = parsed.program;
    if !diagnostics.has_errors() {
        let semantic = SemanticBuilder::new().with_enum_eval(true).build(&program).semantic;
        diagnostics = Transformer::new(&allocator, path, &TransformOptions::default())
            .build_with_scoping(semantic.into_scoping(), &mut program)
            .diagnostics;
    }
    if let Some(error) = diagnostics.errors().next() {
        let offset = error.labels.first().map_or(0, |label| label.offset() as usize);
        let before = source.get(..offset).unwrap_or(source);
        return Err(SyntaxError {
            line: before.matches('\n').count() + 1,
            column: before.chars().rev().take_while(|&c| c != '\n').count() + 1,
            message: error.message.to_string(),
        });
    }
    // Node resolves the map's source path against the module's URL, so an empty path names the
    // module itself.
    let options = CodegenOptions { source_map_path: Some("".into()), ..Default::default() };
    let output = Codegen::new().with_options(options).build(&program);
    let map = output.map.map(|map| map.to_data_url()).unwrap_or_default();
    Ok(format!("{}//# sourceMappingURL={map}\n", output.code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_and_their_imports_are_erased() {
        let source =
            "import {tool, ToolKind} from 'sdk';\nenum E {A}\nconst k: ToolKind = tool(E.A);";
        let code = transpile(Path::new("a.ts"), source).unwrap();
        let code = code.split("//#").next().unwrap();
        assert!(code.contains("import { tool }") && !code.contains("ToolKind"), "{code}");
        assert!(!code.contains("enum"), "{code}");
    }

    #[test]
    fn a_syntax_error_has_its_line_and_column() {
        let error = transpile(Path::new("a.ts"), "let a = 1;\nlet é: = 2;").unwrap_err();
        assert_eq!((error.line, error.column), (2, 8));
    }
}
