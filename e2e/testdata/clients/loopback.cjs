// Preload this before any client whose defaults point at a cloud. It lets a process reach loopback and nothing else.
const dgram = require('node:dgram');
const dns = require('node:dns');
const { syncBuiltinESMExports } = require('node:module');
const net = require('node:net');

const isLoopback = (host) => /^(127\.\d+\.\d+\.\d+|::1|(.+\.)?localhost)$/.test(host);
const refusal = (host) => Object.assign(new Error(`${host} is not loopback`), { code: 'ENOTLOOPBACK' });

// Nothing is ever resolved.
dns.lookup = (host, options, done = options) => process.nextTick(() => {
  const address = net.isIP(host) ? host : '127.0.0.1';
  const family = net.isIP(address);
  if (!isLoopback(host)) done(refusal(host));
  else if (options?.all) done(null, [{ address, family }]);
  else done(null, address, family);
});
dns.promises.lookup = require('node:util').promisify((host, ...rest) => dns.lookup(host, { all: true }, (error, all) => rest.at(-1)(error, all?.[0])));
for (const holder of [dns, dns.promises, dns.Resolver.prototype, dns.promises.Resolver.prototype]) {
  for (const name of Object.getOwnPropertyNames(holder).filter((name) => /^(resolve|reverse)/.test(name))) {
    holder[name] = (host) => { throw refusal(host); };
  }
}
dgram.createSocket = () => { throw refusal('UDP'); };

const { connect } = net.Socket.prototype;
net.Socket.prototype.connect = function (...given) {
  const [first, second] = Array.isArray(given[0]) ? given[0] : given;
  const host = typeof first === 'object' ? first.host : typeof second === 'string' ? second : undefined;
  if (!host || isLoopback(host)) return connect.apply(this, given);
  this.connecting = true;
  process.nextTick(() => this.destroy(refusal(host)));
  return this;
};
syncBuiltinESMExports();

module.exports = { isLoopback };
