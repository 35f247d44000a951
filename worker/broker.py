"""Celery. A message only says "look at the database", so losing one, or all, loses nothing."""

import logging
import threading
import time

from celery import Celery

from clinical.errors import PermanentError, RetriableError
from config.settings import Settings

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5


def redis_url(settings: Settings) -> str:
    url = settings.broker.reveal() or ""
    if not url.startswith(("redis://", "rediss://", "redis+socket://")):
        raise PermanentError(
            'set url = "redis://..." under [broker], or use `opticdisc serve`, which needs none'
        )
    return url


def new_app(url: str) -> Celery:
    app = Celery("opticdisc", set_as_current=False)
    app.conf.update(
        broker_url=url,
        # These outrank CELERY_BROKER_URL, which another application's set-up may have left.
        broker_read_url=url,
        broker_write_url=url,
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_default_queue="opticdisc",
        task_publish_retry=False,
        worker_enable_remote_control=False,
        # With a limit, the memory transport stalls for two seconds whenever it is reached.
        worker_prefetch_multiplier=0,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options=(
            {"polling_interval": 0.01}
            if url.startswith("memory:")
            else {
                "socket_timeout": _TIMEOUT_SECONDS,
                "socket_connect_timeout": _TIMEOUT_SECONDS,
                "max_retries": 0,
            }
        ),
    )
    if url.startswith("rediss://") and "ssl_cert_reqs" not in url:
        app.conf.broker_use_ssl = {"ssl_cert_reqs": "required"}  # Celery's default is not to verify
    return app


def publish(app: Celery, task: str, *arguments: str | None) -> None:
    try:
        app.send_task(task, arguments, expires=30, ignore_result=True)
    except Exception as error:  # kombu and redis share no root, and their texts hold the URL
        raise RetriableError(
            f"the broker is not available ({type(error).__name__}); check Redis and broker.url"
        ) from None


class Bell:
    """Lets a listener wake the workers without ever waiting for Redis."""

    def __init__(self, url: str) -> None:
        self._app = new_app(url)
        self._rung = threading.Event()
        threading.Thread(target=self._relay, name="bell", daemon=True).start()

    def ring(self) -> None:
        self._rung.set()

    def _relay(self) -> None:
        while self._rung.wait():
            self._rung.clear()
            try:
                publish(self._app, "sweep")
            except RetriableError as error:
                log.warning("broker_unavailable", extra={"reason": str(error)})
                time.sleep(1)
            time.sleep(0.05)  # a burst of photographs needs no message each
