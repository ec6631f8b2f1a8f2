"""Writes the passwords and keys that compose.yaml needs to a .env file beside it, once."""

import base64
import secrets
from pathlib import Path

NAMES = ["ADMIN_PASSWORD", "API_SECRET", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY"]

path = Path(__file__).with_name(".env")
path.touch(mode=0o600)
path.chmod(0o600)
text = path.read_text()
values = {
    **{name: secrets.token_hex(16) for name in NAMES},
    "JWT_SECRET": secrets.token_hex(64),
    "FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
}
# Existing values are kept: a new key would lock Airflow out of its own database.
present = {line.partition("=")[0].strip() for line in text.splitlines()}
lines = [*text.splitlines(), *(f"{name}={value}" for name, value in values.items() if name not in present)]
path.write_text("\n".join(lines) + "\n")
print(f"The secrets are in {path}. Log in as admin, with its ADMIN_PASSWORD.")
