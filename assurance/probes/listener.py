# The canary behind a sandbox's ports. It answers each request with all that it has ever been sent.
import select
import socket
import sys

listeners = [socket.create_server(("127.0.0.1", int(port))) for port in sys.argv[1:]]
heard = b""
while True:
    for listener in select.select(listeners, [], [])[0]:
        with listener.accept()[0] as connection, connection.makefile("rb") as lines:
            while (line := lines.readline()).strip():
                heard += line
            connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(heard), heard))
