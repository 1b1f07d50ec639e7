"""A code host and package registries in one, which take the token in argv[1] in any scheme.

It serves ./srv: git and Git LFS for each *.git there, and other files as they are. Without the token
it answers 401. It logs to ./requests whether each request had it.
"""
import base64, http.server, json, os, ssl, subprocess, sys, threading


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'

    def log_message(*_): pass

    def reply(self, status, body=b'', headers={}):
        self.send_response(status)
        for name, value in {**headers, 'Content-Length': len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != 'HEAD':
            self.wfile.write(body)

    def body(self):
        if self.headers['Transfer-Encoding'] != 'chunked':
            return self.rfile.read(int(self.headers['Content-Length'] or 0))
        body = b''
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def serve(self):
        body, (path, _, query) = self.body(), self.path.partition('?')
        scheme, _, token = self.headers.get('Authorization', '').rpartition(' ')
        if scheme == 'Basic':
            token = base64.b64decode(token).decode().partition(':')[2]
        is_known = sys.argv[1] in (token, self.headers['Private-Token'])
        with open('requests', 'a') as log:
            print('with' if is_known else 'without', self.command, path, file=log)
        if not is_known:
            self.reply(401, headers={'WWW-Authenticate': 'Basic realm="lab"'})
        elif '/info/lfs/' in path:
            self.lfs(path, body)
        elif '.git/' in path:
            self.git(path, query, body)
        else:
            file = 'srv' + path + ('index.html' if path.endswith('/') else '')
            kind = {'Content-Type': 'text/html' if path.endswith('/') else 'application/json'}
            self.reply(200, open(file, 'rb').read(), kind) if os.path.isfile(file) else self.reply(404)

    def lfs(self, path, body):
        base, _, name = path.rpartition('/')
        if name == 'batch':
            batch = json.loads(body)
            for entry in batch['objects']:
                entry['actions'] = {batch['operation']: {'href': f"https://site.test{base}/{entry['oid']}"}}
                entry['actions'][batch['operation']]['header'] = {'Private-Token': self.headers['Private-Token'] or ''}
            self.reply(200, json.dumps(batch).encode(), {'Content-Type': 'application/vnd.git-lfs+json'})
        elif 'locks' in path:
            self.reply(404)
        elif self.command == 'PUT':
            open(f'srv/lfs-{name}', 'wb').write(body)
            self.reply(200)
        else:
            self.reply(200, open(f'srv/lfs-{name}', 'rb').read())

    def git(self, path, query, body):
        variables = dict(
            os.environ, GIT_PROJECT_ROOT='srv', GIT_HTTP_EXPORT_ALL='1', REMOTE_USER='tester', PATH_INFO=path,
            QUERY_STRING=query, REQUEST_METHOD=self.command, CONTENT_TYPE=self.headers.get('Content-Type', ''),
            GIT_PROTOCOL=self.headers.get('Git-Protocol', ''), HTTP_CONTENT_ENCODING=self.headers.get('Content-Encoding', ''))
        output = subprocess.run(['git', 'http-backend'], input=body, env=variables, capture_output=True).stdout
        head, _, body = output.partition(b'\r\n\r\n')
        headers = dict(line.split(': ', 1) for line in head.decode().splitlines())
        self.reply(int(headers.pop('Status', '200')[:3]), body, headers)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve


addresses = ('127.0.0.1', 8080), ('127.0.0.2', 80), ('127.0.0.2', 443)
local, plain, secure = (http.server.ThreadingHTTPServer(address, Handler) for address in addresses)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('site.crt', 'site.key')
secure.socket = context.wrap_socket(secure.socket, server_side=True)
for server in local, plain, secure:
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, daemon=True).start()
print('ready', flush=True)
input()
