// Prints the moves of a game of Othello: node search.mjs wasm_search.wasm policy.safetensors SIMULATIONS
import { readFileSync } from "node:fs";

const [module, file] = process.argv.slice(2, 4).map((path) => readFileSync(path));
const { memory, buffer, play } = (await WebAssembly.instantiate(module)).instance.exports;

// The memory may grow in any call, so a view of it is made after the address is known.
function view(length) {
  const address = buffer(length);
  return new Uint8Array(memory.buffer, address, length);
}

view(file.length).set(file);
const length = play(Number(process.argv[4]));
if (length < 0) throw new Error(new TextDecoder().decode(view(-length)));
console.log(JSON.stringify(Array.from(view(length))));
