"""This module makes each customer's device, which the app registers and the sink knows."""

from cryptography.hazmat.primitives.asymmetric import ec

from notify.channels.push.device import to_base64url
from notify.channels.push.vapid import public_key

BROWSER_KEY, BROWSER_SECRET = ec.derive_private_key(7, ec.SECP256R1()), b"benchmark secret"
_KEYS = {"p256dh": public_key(BROWSER_KEY), "auth": to_base64url(BROWSER_SECRET)}


def fcm_token(id):
    return f"{id:022}:APA91b{'x' * 134}"


def apns_token(id):
    return f"{id:08x}" * 8


def device(platform, id, host):
    if platform == "web":
        return {"endpoint": f"http://{host}/push/{id}", "keys": _KEYS}
    return fcm_token(id) if platform == "fcm" else apns_token(id)
