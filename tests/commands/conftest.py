from tests.live.conftest import learned, other_bundle, state  # noqa: F401
