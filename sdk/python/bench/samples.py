"""Prints the seconds that 100 Inspect samples take in the sandbox that the argument names.

Each sample is given a file, and the mock model reads it with one call of the `bash` tool.
"""

import sys
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


def answer(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mock", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("mock", "bash", {"command": "cat answer.txt"})
    # Without a count, Inspect would download a tokenizer.
    output.usage = ModelUsage()
    return output


samples = [Sample("Read it.", target=f"<{n}>", files={"answer.txt": f"<{n}>"}) for n in range(100)]
task = Task(samples, solver=[use_tools(bash()), generate()], scorer=includes(), sandbox=sys.argv[1])
model = get_model("mockllm/model", custom_outputs=answer)
began = time.perf_counter()
[log] = eval(task, model=model, max_samples=8, max_sandboxes=8, display="none")
print(time.perf_counter() - began)
assert log.results.scores[0].metrics["accuracy"].value == 1
