// Each step waits for the server to have seen, or sent, part of a stream that has not ended, so a
// gateway that buffered would hang it.
import { resolveTxt } from "node:dns/promises";
import { once } from "node:events";
import { connect } from "node:http2";
import { get, request } from "node:https";
import { text } from "node:stream/consumers";

const headers = { authorization: process.env.KEY };
const open = async (path) => (await once(get(`https://api.test${path}`, { headers }), "response"))[0];

const events = (await open("/events")).setEncoding("utf8")[Symbol.asyncIterator]();
let received = (await events.next()).value;
await text(await open("/release"));
for await (const chunk of events) received += chunk;
console.log(JSON.stringify(received));

const upload = request("https://api.test/upload", { method: "PUT", headers });
upload.write("first");
await text(await open("/uploading"));
upload.end(Buffer.alloc(1_000_000));
console.log(await text((await once(upload, "response"))[0]));

const socket = new WebSocket("wss://api.test/socket", { headers });
await once(socket, "open");
socket.send(" yes");
console.log((await once(socket, "message"))[0].data);

console.log((await text(connect("https://api.test").request({ ":path": "/echo", ...headers }))).trim());
console.log((await resolveTxt("api.test")).join());
process.exit(0);
