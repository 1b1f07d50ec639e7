"""site.test and other.test, over TLS and without. It notes each request in ~/requests, and serves
the files in the current directory only to those who have the secret in its argument."""
import base64, gzip, hashlib, http.server, os, ssl, sys, threading, time

ADDRESS, SECRET = sys.argv[1:]
released = threading.Event()


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'
    disable_nagle_algorithm = True

    def log_message(*_): pass

    def head(self, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items(): self.send_header(name.replace('_', '-'), value)
        self.end_headers()

    def answer(self, body, status=200, **headers):
        self.head(status, Content_Length=len(body), **headers)
        self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b'%x\r\n%s\r\n' % (len(data), data))

    def body(self):
        if 'Transfer-Encoding' not in self.headers:
            return self.rfile.read(int(self.headers.get('Content-Length', 0)))
        body = b''
        while size := int(self.rfile.readline(), 16): body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        sent = login = self.headers.get('Authorization', '')
        if login.startswith('Basic '): login = base64.b64decode(login[6:]).decode()
        body, echo = self.body(), f'{sent} {login}\n'.encode()
        with open(os.path.expanduser('~/requests'), 'a') as log:
            print(self.headers['Host'], self.path, login, body[:60].decode('latin1').strip(), file=log)
        match self.path:
            case '/echo': self.answer(echo, X_Echo=login)
            case '/gzip': self.answer(gzip.compress(echo), Content_Encoding='gzip')
            case '/brotli': self.answer(echo, Content_Encoding='br')
            case '/bytes':
                self.head(Transfer_Encoding='chunked')
                for byte in echo: self.chunk(bytes([byte])), time.sleep(0.001)
                self.wfile.write(b'0\r\nX-Echo: %s\r\n\r\n' % login.encode())
            case '/redirect': self.answer(b'', 302, Location=f'https://other.test/landed?{login.split()[-1]}')
            case '/port': self.answer(b'%d\n' % self.client_address[1])
            case '/digest': self.answer(hashlib.sha256(body).hexdigest().encode())
            case '/cut':
                self.head(Transfer_Encoding='chunked'), self.chunk(b'start')
                self.close_connection = True
            case '/events':
                self.head(Transfer_Encoding='chunked'), self.chunk(b'data: first\n\n')
                released.wait(), self.chunk(b'data: second\n\n'), self.chunk(b'')
            case '/release': released.set(), self.answer(b'')
            case '/socket': self.websocket(echo)
            case _ if SECRET not in login: self.answer(b'', 401, WWW_Authenticate='Basic realm="site"')
            case _: super().do_GET()

    do_POST = do_GET

    def websocket(self, echo):
        key = self.headers['Sec-WebSocket-Key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11'
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.head(101, Upgrade='websocket', Connection='Upgrade', Sec_WebSocket_Accept=accept)
        # Two fragments that split the secret, with a ping between them.
        frame = lambda first, data: self.wfile.write(bytes([first, len(data)]) + data)
        frame(0x01, echo[:12]), frame(0x89, b'ping'), frame(0x80, echo[12:])
        while (start := self.rfile.read(6))[0] != 0x88:
            data = bytes(byte ^ start[2 + at % 4] for at, byte in enumerate(self.rfile.read(start[1] & 127)))
            if start[0] == 0x81: frame(0x81, data)
        frame(0x88, b'')
        self.close_connection = True


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('../site.crt', '../site.key')
for address in (ADDRESS, 80), (ADDRESS, 443), ('127.0.0.1', 8080), ('127.0.0.1', 8443):
    server = http.server.ThreadingHTTPServer(address, Handler)
    if address[1] % 1000 == 443:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, daemon=True).start()
print('ready', flush=True)
input()
