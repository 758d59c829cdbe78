"""Answers the system calls about sockets that the sandbox refers to the broker.

Where the system allows it, a cell's sockets are made in a network of its own, which has only a
loopback. To connect one outward, the broker puts a socket of the host's in its place. Elsewhere the
broker makes each socket in the host's network from the start, and keeps a copy, because Docker
would not let it take one from the cell.

A cell that holds a socket of the host's must not connect, bind or listen by itself. So the broker
makes those calls on its own copies of the socket and the address: a cell could change the originals
after any check. With `none` a cell never holds one, and the broker is there to tell the model why.

A signal that the cell handles can come before the broker has begun. That connection then fails, or
waits for its timeout.
"""

import errno
import os
import resource
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from ipaddress import IPv6Address, ip_address
from typing import NamedTuple, NoReturn

from . import host_files, libc, limits, namespaces
from .connection_log import ConnectionLog
from .host_files import Address
from .name_server import NameServer
from .network_rules import DNS_PORT, Rules, unmapped
from .relay import Proxies, Relay, name_meant
from .seccomp import Caller
from .wire import Message

# The sizes of struct sockaddr_in and of sockaddr_in6 without its scope, and where the address is.
_LAYOUTS = {socket.AF_INET: (16, slice(4, 8)), socket.AF_INET6: (24, slice(8, 24))}
_LONGEST_ADDRESS = 128
_TCP_SYN_SENT, _TCP_CLOSE, _TCP_LISTEN = 2, 7, 10
_SLOW_SECONDS = 0.2
_PAIRING_SECONDS = 10

_NO_LOOPBACK = "this system gives a cell no loopback of its own, so it cannot run a server"
_HOSTS_SOCKET = "the socket is the host's"
_HOSTS_PORT = "that server is the host's, and is not listed"


class Place(NamedTuple):
    address: Address
    port: int


class Sockets:
    def __init__(self, policy: Message, log: ConnectionLog) -> None:
        self._has_loopback: bool = policy["has_loopback"]
        self._landlock_has_tcp: bool = policy["landlock_has_tcp"]
        self._log = log
        self._rules = Rules(log.network)
        self._proxies = Proxies(log.network)
        self._names = NameServer(self._rules, self._proxies, log)
        self._unconnected = _Unconnected()
        self._connecting: dict[Caller, float] = {}  # and since when
        self._room = threading.Semaphore(limits.RELAYED_CONNECTIONS)
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):  # The usual 1,024 are too few for so many.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def make(self, caller: Caller) -> None:
        """Answers a call of socket. The filter refers it only where there is no loopback."""
        if self._rules.allow_nothing:
            self._refuse("a socket", 0, f"there is no network, and {_NO_LOOPBACK}")
        family, kind, protocol = map(libc.signed, caller.args[:3])
        made = libc.call("socket", family, kind, protocol)
        try:
            self._unconnected.keep(made)
            caller.give(made, kind)  # SOCK_CLOEXEC is O_CLOEXEC.
        finally:
            os.close(made)

    def bind(self, caller: Caller) -> None:
        target = _target(caller)
        place = _parse(target)
        if self._has_loopback:
            with _take(caller) as theirs:
                if place and theirs.type == socket.SOCK_STREAM and self._leads_to_host(place):
                    raise OSError(errno.EADDRINUSE, "its connections would go to the host")
                self._call_inside(caller, theirs, "bind", target)
        elif not place:
            self._leave_to_landlock(caller)
        elif place == (IPv6Address("::1"), 0):  # urllib3 tries this whenever it is imported.
            raise OSError(errno.EACCES, _NO_LOOPBACK)
        else:
            self._refuse(str(place.address), place.port, _NO_LOOPBACK)

    def listen(self, caller: Caller) -> None:
        with _take(caller) as theirs:
            if theirs.family != socket.AF_UNIX and not self._is_inside(theirs):
                raise OSError(errno.EACCES, _HOSTS_SOCKET)
            theirs.listen(libc.signed(caller.args[1]))
        caller.succeed()

    def connect(self, caller: Caller) -> None:
        def serve() -> None:
            caller.serve(self._connect)
            del self._connecting[caller]

        self._connecting[caller] = time.monotonic()
        threading.Thread(target=serve, daemon=True).start()  # One that blocks may take minutes.

    def interrupt_connects(self) -> None:
        """Lets a signal end the wait for a slow connection, which goes on, as it would in Linux."""
        for caller, since in self._connecting.copy().items():
            if time.monotonic() > since + _SLOW_SECONDS:
                caller.interrupt_if_signalled()

    def _connect(self, caller: Caller) -> None:
        try:
            target = _target(caller)
        except PermissionError:  # Its memory is closed, as an agent for keys has it.
            self._leave_to_landlock(caller)
            return
        place = _parse(target)
        if not place and not self._has_loopback:
            self._leave_to_landlock(caller)  # such as to a Unix socket
            return
        with _take(caller) if self._has_loopback else self._unconnected.take(caller) as theirs:
            is_tcp = theirs.family in _LAYOUTS and theirs.type == socket.SOCK_STREAM
            if place and _is_resolver(place) and (self._rules.allow_nothing or not is_tcp):
                self._serve_names(caller, theirs)
            elif place and is_tcp:
                self._connect_tcp(caller, theirs, place, target)
            else:
                self._call_inside(caller, theirs, "connect", target)

    def _connect_tcp(
        self, caller: Caller, theirs: socket.socket, place: Place, target: bytes
    ) -> None:
        address, port = place
        if _is_resolver(place):
            self._connect_here(caller, theirs, self._names.serve)
        elif resolved := self._names.stand_ins.get(address):
            self._connect_by_name(caller, theirs, [resolved.name], resolved.addresses, port)
        elif listed := self._rules.listed_as(address, port):
            self._connect_outward(caller, theirs, target, listed, port)
        elif self._has_loopback and self._is_local(address):
            self._connect_inside(caller, theirs, place, target)
        elif names := self._listed_in_hosts_file(address):
            self._connect_by_name(caller, theirs, names, [address], port)
        elif self._rules.allow_as_web(address, port):
            self._connect_outward(caller, theirs, target, self._name_of(address), port)
        else:
            self._refuse(self._name_of(address), port, self._why_not(place))

    def _listed_in_hosts_file(self, address: Address) -> list[str]:
        if not self._rules.names or host_files.is_loopback(address):
            return []
        return [name for name, known in host_files.hosts(self._rules.ports_of) if known == address]

    def _name_of(self, address: Address) -> str:
        return self._names.seen.get(address, str(address))

    def _why_not(self, place: Place) -> str:
        if host_files.is_loopback(place.address):
            return f"the host's ports are closed unless listed, and {_NO_LOOPBACK}"
        if self._rules.allow_nothing:
            return "there is no network"
        if not self._rules.web:
            return "it is not listed"
        if self._rules.is_public(place.address):
            return "its port is not open"
        return _private(place.address)

    def _refuse(self, host: str, port: int, reason: str) -> NoReturn:
        self._log.add("refused", host, port, reason)
        raise OSError(errno.EACCES, reason)

    # The cell's own loopback.

    @cached_property
    def _hosts_network(self) -> bytes:
        with socket.socket(socket.AF_UNIX) as ours:
            return namespaces.network_of(ours)

    @cached_property
    def _own_address(self) -> Address:
        return host_files.own_address()

    def _is_inside(self, sock: socket.socket) -> bool:
        return self._has_loopback and namespaces.network_of(sock) != self._hosts_network

    def _is_local(self, address: Address) -> bool:
        return host_files.is_loopback(address) or address == self._own_address

    def _leads_to_host(self, place: Place) -> bool:
        """Whether connections to a server that is bound there would reach the host's instead."""
        address = ip_address("127.0.0.1") if place.address.is_unspecified else place.address
        return self._rules.listed_as(address, place.port) is not None

    def _call_inside(self, caller: Caller, theirs: socket.socket, call: str, target: bytes) -> None:
        if theirs.family == socket.AF_UNIX:  # The broker could reach any path.
            self._leave_to_landlock(caller)
        elif self._is_inside(theirs):
            libc.call(call, theirs.fileno(), target, len(target))
            caller.succeed()
        else:
            raise OSError(errno.EACCES, _HOSTS_SOCKET)

    def _leave_to_landlock(self, caller: Caller) -> None:
        """The cell may have put a TCP socket and its address in place of those that were seen."""
        if not self._landlock_has_tcp and not self._rules.allow_nothing:
            raise OSError(errno.EACCES, "only Landlock could judge it")
        caller.proceed()

    def _connect_inside(
        self, caller: Caller, theirs: socket.socket, place: Place, target: bytes
    ) -> None:
        """A cell that has no server on the port must mean the host's, unless its own comes up."""
        if not self._is_inside(theirs):
            raise OSError(errno.EACCES, _HOSTS_SOCKET)
        try:
            libc.call("connect", theirs.fileno(), target, len(target))
        finally:
            if _state(theirs) not in (_TCP_SYN_SENT, _TCP_CLOSE):
                self._log.withdraw(place.port, _HOSTS_PORT)
            elif _only_the_host_listens(caller, place):
                self._log.add("refused", str(place.address), place.port, _HOSTS_PORT)
        caller.succeed()

    # The ways out.

    def _connect_outward(
        self, caller: Caller, theirs: socket.socket, target: bytes, host: str, port: int
    ) -> None:
        with self._outside(caller, theirs) as ours:
            try:
                libc.call("connect", ours.fileno(), target, len(target))
            except BlockingIOError:  # It is under way, and the cell will see how it ends.
                self._connected(ours, host, port)
                raise
            self._connected(ours, host, port)
        caller.succeed()

    def _connected(self, sock: socket.socket, host: str, port: int) -> None:
        self._unconnected.forget(sock)
        if _state(sock) != _TCP_CLOSE:  # A server on this host that is not there says so at once.
            self._log.add("reached", host, port)

    def _connect_by_name(
        self,
        caller: Caller,
        theirs: socket.socket,
        names: list[str],
        addresses: list[Address],
        port: int,
    ) -> None:
        """There are several names only where /etc/hosts gives them one address."""
        rules = self._rules
        with_port = [name for name in names if rules.allow_name(name, port)]
        if not with_port:
            self._refuse(names[0], port, "it is not listed with that port")
        allowed = [a for a in addresses if rules.listed_as(a, port) or rules.is_public(a)]
        if addresses and not allowed:
            self._refuse(with_port[0], port, _private(addresses[0]))

        def carry(cell: socket.socket) -> None:
            name = name_meant(cell, with_port, port)
            Relay(name, port, allowed, self._proxies.to(name, port)).carry(cell, self._log)

        self._connect_here(caller, theirs, carry)

    def _connect_here(
        self, caller: Caller, theirs: socket.socket, serve: Callable[[socket.socket], None]
    ) -> None:
        """Connects the cell's socket to one of the supervisor's, and serves that."""
        with self._outside(caller, theirs) as ours:
            self._serve(_pair_with(ours), serve)
            self._unconnected.forget(ours)
        caller.succeed()

    def _serve_names(self, caller: Caller, theirs: socket.socket) -> None:
        """Gives the cell one of a pair of Unix sockets, which can never lead elsewhere."""
        kind = socket.SOCK_STREAM if theirs.type == socket.SOCK_STREAM else socket.SOCK_SEQPACKET
        ours, given = socket.socketpair(type=kind)
        with given:
            self._serve(ours, self._names.serve)
            caller.replace(libc.signed(caller.args[0]), given.fileno())
        caller.succeed()

    def _serve(self, ours: socket.socket, serve: Callable[[socket.socket], None]) -> None:
        def run() -> None:
            try:
                with ours:
                    serve(ours)
            finally:
                self._room.release()

        if not self._room.acquire(blocking=False):
            ours.close()
            self._refuse("a connection", 0, f"{limits.RELAYED_CONNECTIONS} are open already")
        threading.Thread(target=run, daemon=True).start()

    def _outside(self, caller: Caller, theirs: socket.socket) -> socket.socket:
        """Returns a copy of the cell's socket, once that is one of the host's."""
        if not self._is_inside(theirs):
            return _copy(theirs)
        if _state(theirs) != _TCP_CLOSE:
            raise OSError(errno.EISCONN, "it is in use")
        with socket.socket(theirs.family) as ours:
            for level, option in _options():
                with suppress(OSError):
                    value = theirs.getsockopt(level, option, 16)
                    if value != ours.getsockopt(level, option, 16):
                        ours.setsockopt(level, option, value)
            caller.replace(libc.signed(caller.args[0]), ours.fileno())
            return _copy(ours)


def _options() -> list[tuple[int, int]]:
    """Returns what programs set on a socket before they connect it. Only Linux has them all."""
    levels = {
        socket.SOL_SOCKET: "SO_KEEPALIVE SO_LINGER SO_RCVTIMEO SO_SNDTIMEO SO_RCVBUF SO_SNDBUF",
        socket.IPPROTO_TCP: "TCP_NODELAY TCP_KEEPIDLE TCP_KEEPINTVL TCP_KEEPCNT TCP_USER_TIMEOUT",
    }
    return [(level, getattr(socket, n)) for level, names in levels.items() for n in names.split()]


class _Unconnected:
    """Sockets that the broker made. Nothing says when a cell closes one, so the oldest go."""

    def __init__(self) -> None:
        self._by_inode: dict[int, int] = {}
        self._lock = threading.Lock()

    def keep(self, descriptor: int) -> None:
        with self._lock:
            self._by_inode[os.fstat(descriptor).st_ino] = os.dup(descriptor)
            if len(self._by_inode) > limits.UNCONNECTED_SOCKETS:
                os.close(self._by_inode.pop(next(iter(self._by_inode))))

    def take(self, caller: Caller) -> socket.socket:
        inode = os.stat(caller.link(libc.signed(caller.args[0]))).st_ino
        with self._lock:
            if inode not in self._by_inode:
                raise OSError(errno.EISCONN, "it has been connected before")
            return socket.socket(fileno=os.dup(self._by_inode[inode]))

    def forget(self, sock: socket.socket) -> None:
        """Our copy would keep the connection open after the cell has closed it."""
        with self._lock, suppress(KeyError):
            os.close(self._by_inode.pop(os.fstat(sock.fileno()).st_ino))


def _take(caller: Caller) -> socket.socket:
    """Returns a copy of the socket that is the call's first argument."""
    descriptor = caller.take(libc.signed(caller.args[0]))
    try:
        return socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        raise


def _copy(sock: socket.socket) -> socket.socket:
    return socket.socket(fileno=os.dup(sock.fileno()))  # Its own dup would make both block.


def _target(caller: Caller) -> bytes:
    """Returns the struct sockaddr of a call of connect or bind."""
    return caller.read(caller.args[1], min(libc.signed(caller.args[2]), _LONGEST_ADDRESS))


def _parse(target: bytes) -> Place | None:
    """Returns the address and the port of a struct sockaddr, if it is the Internet's."""
    family = struct.unpack_from("H", target)[0]
    if family not in _LAYOUTS:
        return None
    size, place = _LAYOUTS[family]
    if len(target) < size:
        raise OSError(errno.EINVAL, "the address is cut short")
    return Place(unmapped(ip_address(target[place])), int.from_bytes(target[2:4], "big"))


def _is_resolver(place: Place) -> bool:
    return place.port == DNS_PORT and place.address in host_files.resolvers()


def _private(address: Address) -> str:
    return f"{address} is a private address, and is not listed"


def _pair_with(theirs: socket.socket) -> socket.socket:
    """Connects a socket of the host's to a new one. Whoever else finds the port is turned away."""
    here = "127.0.0.1" if theirs.family == socket.AF_INET else "::ffff:127.0.0.1"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(_PAIRING_SECONDS)
        with suppress(BlockingIOError):
            theirs.connect((here, listener.getsockname()[1]))
        while True:
            ours, peer = listener.accept()
            if peer == ("127.0.0.1", theirs.getsockname()[1]):
                return ours
            ours.close()


def _state(sock: socket.socket) -> int:
    return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]


def _only_the_host_listens(caller: Caller, place: Place) -> bool:
    both = ("tcp", "tcp6")
    on_host = _listens(os.getpid(), both if place.address.version == 4 else ("tcp6",), place.port)
    return on_host and not _listens(caller.thread, both, place.port)


def _listens(process: int, tables: tuple[str, ...], port: int) -> bool:
    """Says whether anything in a process's network listens on a port. It takes milliseconds."""
    for table in tables:
        with suppress(OSError), open(f"/proc/{process}/net/{table}") as sockets:
            next(sockets)
            for _, local, _, state, *_ in map(str.split, sockets):
                if int(state, 16) != _TCP_LISTEN:
                    break  # Linux lists those first.
                if local.endswith(f":{port:04X}"):
                    return True
    return False
