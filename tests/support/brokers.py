"""Throwaway brokers on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.databases import free_port, require_program
from tests.support.workers import wait_until

AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def new_prefix():
    return f"t{uuid.uuid4().hex[:10]}"


class _Server:
    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="notify-test-broker-"))
        self.environment = dict(os.environ)
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                list(map(str, self._command())),
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(self._is_up, f"{type(self).__name__} to start", 120)

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True

    def kill(self):
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    @contextmanager
    def down(self):
        self.kill()
        try:
            yield
        finally:
            self.start()


class Redis(_Server):
    def __init__(self, *options, durable=False):
        require_program("redis-server", "redis-server")
        self._program = "redis-server"  # a link to a program that goes by the name it is called with
        self._options = [*(["--appendonly", "yes", "--appendfsync", "always"] if durable else []), *options]
        super().__init__()

    def _command(self):
        options = [str(option).format(port=self.port) for option in self._options]
        return [self._program, "--bind", "127.0.0.1", "--port", self.port, "--save", "", *options]

    def url(self):
        return f"redis://127.0.0.1:{self.port}/0?prefix={new_prefix()}"

    def ask(self, *command):
        import redis

        with redis.Redis("127.0.0.1", self.port, decode_responses=True, protocol=2) as client:
            return client.execute_command(*command)


class Forwarder:
    """One address for changing servers, as a host name is: a connection stays with the `target` that it first got."""

    def __init__(self, target):
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = [self._listener]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self.target.port))
                self._sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    @staticmethod
    def _copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


class Sentinel(Redis):
    def __init__(self, master):
        super().__init__()
        settings = [f"monitor main 127.0.0.1 {master.port} 1", "down-after-milliseconds main 500"]
        settings.append("failover-timeout main 2000")
        (self.folder / "sentinel.conf").write_text("".join(f"sentinel {line}\n" for line in settings))

    def _command(self):
        return [self._program, "sentinel.conf", "--sentinel", "--bind", "127.0.0.1", "--port", self.port]


@contextmanager
def redis_cluster():
    """Three masters, and a URL without a prefix."""
    with ExitStack() as stack:
        buses = [free_port() for _ in range(3)]
        nodes = [stack.enter_context(Redis("--cluster-enabled", "yes", "--cluster-port", bus)) for bus in buses]
        for place, node in enumerate(nodes):
            node.ask("CLUSTER", "ADDSLOTSRANGE", 16384 * place // 3, 16384 * (place + 1) // 3 - 1)
            node.ask("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        wait_until(lambda: all("cluster_state:ok" in node.ask("CLUSTER", "INFO") for node in nodes), "the cluster")
        # The state is ok before every node has its link to the others, and what is published until then is lost.
        wait_until(lambda: all(node.ask("CLUSTER", "NODES").count(" connected") == 3 for node in nodes), "its links")
        yield nodes, f"redis+cluster://127.0.0.1:{nodes[0].port}"


class Beanstalkd(_Server):
    def __init__(self, *, durable=False):
        self._program = require_program("beanstalkd", "beanstalkd")
        self._durable = durable
        super().__init__()

    def _command(self):
        return [self._program, "-l", "127.0.0.1", "-p", self.port, *(["-b", self.folder, "-f0"] * self._durable)]

    def url(self):
        return f"beanstalk://127.0.0.1:{self.port}?prefix={new_prefix()}"


class Moto(_Server):
    def _command(self):
        return [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", self.port]

    def url(self, options=""):
        return f"sqs://eu-central-1?endpoint=http://127.0.0.1:{self.port}&prefix={new_prefix()}{options}"


class RabbitMq(_Server):
    """It has a port mapper of its own, so that nothing outlives it."""

    def __init__(self):
        # Not the wrapper on the PATH, which changes to the system's account and folders.
        require_program("rabbitmq-server", "rabbitmq-server", "/usr/sbin")
        self._program = "/usr/lib/rabbitmq/bin/rabbitmq-server"
        super().__init__()
        self._mapper_port = free_port()
        (self.folder / "plugins").write_text("[].")
        (self.folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        own = {
            "NODENAME": f"{new_prefix()}@localhost",
            "DIST_PORT": free_port(),
            "MNESIA_BASE": self.folder,
            "LOG_BASE": self.folder,
            "CONFIG_FILE": self.folder / "rabbitmq.conf",
            "ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "SERVER_ADDITIONAL_ERL_ARGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none",
        }
        self.environment |= {f"RABBITMQ_{name}": str(value) for name, value in own.items()}
        self.environment |= {"HOME": str(self.folder), "ERL_EPMD_PORT": str(self._mapper_port)}
        self.environment["ERL_EPMD_ADDRESS"] = "127.0.0.1"

    def __enter__(self):
        self._mapper = subprocess.Popen(["epmd", "-port", str(self._mapper_port)], env=self.environment)
        try:
            return super().__enter__()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        super().__exit__()
        self._mapper.kill()
        self._mapper.wait()

    def _command(self):
        return [self._program]

    def url(self):
        return f"amqp://guest:guest@127.0.0.1:{self.port}//"
