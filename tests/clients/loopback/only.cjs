// Ends the process before it connects to another machine. An exception would not do: telemetry catches those.
const { Socket } = require("node:net");

const connect = Socket.prototype.connect;
Socket.prototype.connect = function (...given) {
  const [first, second] = given.flat();
  const host = typeof first === "object" ? first.host : second;
  if (typeof host === "string" && host !== "127.0.0.1") {
    console.error(`A connection to ${host} was attempted.`);
    process.exit(70);
  }
  return connect.apply(this, given);
};
