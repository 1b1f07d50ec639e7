// Sends Node's fetch through the sandbox's proxy, in versions that ignore NODE_USE_ENV_PROXY.
// Nothing is loaded until the first fetch.
'use strict';

const DISPATCHER = Symbol.for('undici.globalDispatcher.1');
const builtInFetch = globalThis.fetch;
const { HTTPS_PROXY: proxy, NO_PROXY: direct = '' } = process.env;

function connect({ hostname, port, protocol, servername }, done) {
  const net = require('node:net');
  const host = hostname.replace(/^\[|\]$/g, '');
  const secure = protocol === 'https:';
  port = Number(port) || (secure ? 443 : 80);

  const whenReady = (socket, event, next) => {
    socket.once('error', done).once(event, () => next(socket.off('error', done)));
  };
  const handOver = (socket) => done(null, socket.setNoDelay(true));
  const opened = (socket) => {
    if (!secure) return handOver(socket);
    const name = servername || (net.isIP(host) ? undefined : host);
    const options = { socket, host, servername: name, ALPNProtocols: ['http/1.1'] };
    whenReady(require('node:tls').connect(options), 'secureConnect', handOver);
  };
  if (direct.split(',').includes(host)) return whenReady(net.connect(port, host), 'connect', opened);

  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  require('node:http')
    .request(proxy, { method: 'CONNECT', path, agent: false })
    .once('error', done)
    .once('connect', ({ statusCode }, socket) => {
      if (statusCode === 200) return opened(socket);
      socket.destroy();
      done(new Error(`the sandbox's proxy answered ${statusCode} for ${path}`));
    })
    .end();
}

if (process.allowedNodeEnvironmentFlags.has('--use-env-proxy')) {
  // Node 22 would warn at every start that its own support, which the user never chose, is experimental.
  for (const print of process.listeners('warning')) {
    process.off('warning', print).on('warning', (warning) => warning.code === 'UNDICI-EHPA' || print(warning));
  }
} else if (builtInFetch && proxy) {
  let installed = false;
  globalThis.fetch = function fetch(...parameters) {
    if (!installed) {
      installed = true;
      // This loads the bundled undici, whose default dispatcher is the only way to its Agent class.
      new Headers();
      const Agent = globalThis[DISPATCHER]?.constructor;
      if (Agent?.name.endsWith('Agent') && !/Proxy|Mock|Retry/.test(Agent.name)) {
        globalThis[DISPATCHER] = new Agent({ connect });
      }
    }
    return builtInFetch(...parameters);
  };
}
