//! Offers sandboxes to a model over MCP.
