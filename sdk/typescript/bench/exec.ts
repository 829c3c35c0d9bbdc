// Prints the seconds that each of 100 warm commands takes in the sandbox `t`.

import assert from "node:assert/strict";

import { Sandbox } from "dynocap";

await using box = await Sandbox.connect("t");
for (let run = 0; run <= 100; run++) {
  const began = performance.now();
  assert.equal((await box.exec(["true"])).exitCode, 0);
  if (run) console.log((performance.now() - began) / 1000);
}
