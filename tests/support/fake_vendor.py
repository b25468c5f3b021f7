"""The stand-in model as the user's proxy, which answers for a vendor's servers and renews logins.

It ends every tunnel itself, with a certificate of its own. Nothing is ever forwarded.
"""

import base64
import json
import ssl
import subprocess
import time
from contextlib import suppress

from support.fake_model import FakeModel, ModelHandler

_NAMES = "*.anthropic.com *.claude.com *.openai.com chatgpt.com *.googleapis.com"
_AWS = "bedrock-runtime.eu-west-3.amazonaws.com"


def web_token(account="ann", expires_in=3600, serial=0):
    claims = {"sub": account, "exp": int(time.time()) + expires_in, "serial": serial}
    claims["https://api.openai.com/auth"] = {"chatgpt_account_id": account}
    middle = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"e30.{middle}.dummy-signature"


def claude_login(serial=0, expires_in=3600):
    tokens = {"accessToken": f"dummy-access-{serial}", "refreshToken": f"dummy-refresh-{serial}"}
    expiry = int(time.time() + expires_in) * 1000
    scopes = ["user:inference", "user:profile"]
    return {"claudeAiOauth": tokens | {"expiresAt": expiry, "scopes": scopes}}


def codex_login(serial=0, expires_in=3600, account="ann"):
    token = web_token(account, expires_in, serial)
    tokens = {"id_token": token, "access_token": token, "account_id": account}
    tokens["refresh_token"] = f"dummy-refresh-{serial}"
    return {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}


class VendorHandler(ModelHandler):
    def do_CONNECT(self):
        self.server.tunnels.add(self.path)
        self.send_response(200)
        self.end_headers()
        with (
            suppress(OSError),
            self.server.tls.wrap_socket(self.request, server_side=True) as inner,
        ):
            VendorHandler(inner, self.client_address, self.server)
        self.close_connection = True

    def do_GET(self):
        if self.path.endswith("/accounts/check"):
            account = {"id": "ann", "workspace_backend_origin": "https://chatgpt.com"}
            account["account_routing_override"] = "NO_CONSTRAINT"
            return self.send_json(200, {"accounts": [account]})
        return self.refuse()

    def do_POST(self):
        if not self.path.endswith(("/token", "/tokeninfo")):
            return super().do_POST()
        asked = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        if self.path.endswith("/tokeninfo"):
            return self.send_json(200, {"expires_in": 3600, "scope": "all"})
        with self.server.lock:
            is_valid = f"dummy-refresh-{self.server.renewals}" in asked
            self.server.renewals += is_valid
            self.server.reuses += not is_valid
            serial = self.server.renewals
        if not is_valid:
            return self.send_json(400, {"error": "invalid_grant"})
        token = web_token(serial=serial)
        tokens = {"access_token": token, "id_token": token, "expires_in": 3600}
        tokens["scope"] = "user:inference user:profile"
        return self.send_json(200, tokens | {"refresh_token": f"dummy-refresh-{serial}"})


class FakeVendor(FakeModel):
    """Each refresh token works once. `authority` is the file with which a client trusts it."""

    def __init__(self, folder):
        super().__init__([{"text": "All done."}])
        self.RequestHandlerClass = VendorHandler
        self.tunnels, self.renewals, self.reuses = set(), 0, 0
        self.authority = folder / "authority.pem"
        new = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        names = ",".join(f"DNS:{name}" for name in (*_NAMES.split(), _AWS))
        for options in (
            "-subj /CN=authority -keyout authority.key -out authority.pem",
            "-subj /CN=vendor -keyout vendor.key -out vendor.pem -CA authority.pem -CAkey "
            f"authority.key -addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
        ):
            subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "vendor.pem", folder / "vendor.key")
