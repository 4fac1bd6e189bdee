"""Keeps one broken TLS connection from breaking the others of its process.

When a peer has gone, Python's `ssl` raises BrokenPipeError but leaves the error in OpenSSL's queue
for that thread (python/cpython#148594). The next read that has to wait, on any connection, then
fails with it. All of a Dask process's connections share one thread, so a worker that leaves can
cut the scheduler off from the client and from other workers.

Dask can preload this module, which guards a process from its start.
"""

import ssl

from tornado.iostream import SSLIOStream

_close_socket = SSLIOStream.close_fd
_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


def dask_setup(server: object = None) -> None:
    """Tornado closes a stream as soon as it fails, so that is when to clear the queue."""
    SSLIOStream.close_fd = _close_and_clear  # type: ignore[method-assign, assignment]


def _close_and_clear(self: SSLIOStream) -> None:
    _close_socket(self)
    # `ssl` has no call that clears the queue, but does so whenever it makes a connection's state.
    _context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)
