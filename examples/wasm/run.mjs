// Prints a policy's action for each line of `autodidact rollout --trace`.
//
//     autodidact rollout CartPole-v1 --steps 5 --trace | node run.mjs wasm_policy.wasm policy.safetensors
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const [module, file] = process.argv.slice(2).map((path) => readFileSync(path));
const { memory, buffer, load, act } = (await WebAssembly.instantiate(module)).instance.exports;

// The memory may grow in any call, so a view of it is made after the address is known.
function view(length) {
  const address = buffer(length);
  return new Uint8Array(memory.buffer, address, length);
}

function call(work, input) {
  view(input.length).set(input);
  const length = work();
  const answer = view(Math.abs(length)).slice();
  if (length < 0) throw new Error(new TextDecoder().decode(answer));
  return Array.from(new Float32Array(answer.buffer));
}

call(load, file);
for await (const line of createInterface({ input: process.stdin })) {
  const state = JSON.parse(line);
  const floats = Float32Array.from(state.task_observation ?? state.observation);
  // An episode's last state may have no legal action.
  const mask = state.legal_actions?.map((isLegal) => isLegal || state.done) ?? [];
  const input = Uint8Array.from([...new Uint8Array(floats.buffer), ...mask]);
  console.log(JSON.stringify(call(() => act(state.first, mask.length), input)));
}
