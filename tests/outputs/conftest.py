import ssl
from types import SimpleNamespace

import pytest
import trustme

from config.base import Tls


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A peer's certificate for 127.0.0.1, settings that trust it, and settings that do not."""
    folder = tmp_path_factory.mktemp("tls")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other.pem")
    peer = authority.issue_cert("127.0.0.1")
    peer.private_key_and_cert_chain_pem.write_to_path(folder / "peer.pem")
    authority.issue_cert("us").private_key_and_cert_chain_pem.write_to_path(folder / "us.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    peer.configure_cert(context)
    return SimpleNamespace(
        folder=folder,
        server=context,
        trusting=Tls(ca=folder / "ca.pem", certificate=folder / "us.pem"),
        distrusting=Tls(ca=folder / "other.pem"),
    )
