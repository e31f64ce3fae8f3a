"""A plain HTTP client for a running daemon's dashboard. It follows no redirect unasked."""

import http.client
import re
from typing import NamedTuple
from urllib.parse import urlencode

from tests.harness.servers import wait_until


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Client:
    def __init__(self, daemon):
        self.daemon = daemon
        self.cookie = self.csrf = ""

    def request(self, path, form=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.daemon.port("web"), timeout=30)
        body = urlencode(form) if isinstance(form, dict) else form
        connection.request(
            "GET" if form is None else "POST", path, body, {"Cookie": self.cookie} | (headers or {})
        )
        reply = connection.getresponse()
        response = Response(reply.status, reply.headers, reply.read().decode())
        connection.close()
        return response

    def sign_in(self):
        secret = (self.daemon.folder / "state/web-secret").read_text()
        self.cookie = self.request("/login", {"secret": secret}).headers["Set-Cookie"].partition(";")[0]
        self.csrf = re.search(r'name="csrf" value="(.+?)"', self.page("/"))[1]
        return self

    def page(self, path):
        response = self.request(path)
        assert response.status == 200, response.text + self.daemon.log()
        return response.text

    def submit(self, path, **form):
        """Post a form as the page would, and return the page that follows."""
        response = self.request(path, {"csrf": self.csrf, **form})
        assert response.status == 303, response.text
        return self.request(response.headers["Location"]).text

    def find(self, words):
        """The ids of the messages that a search finds, once it finds any."""
        path = "/messages?" + urlencode({"q": words})
        return wait_until(lambda: re.findall(r'href="/messages/(\w+)"', self.page(path)))
