// Makes a Node server listen on loopback only, and print its port.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ready) {
  this.once("listening", () => console.log(`loopback port ${this.address().port}`));
  return listen.call(this, Number(port), "127.0.0.1", ready);
};
