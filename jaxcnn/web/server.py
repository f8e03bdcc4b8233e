"""Starting and stopping the web page's server."""

import atexit
import contextlib
import importlib.util
import os
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

from jaxcnn.classify.classifier import load_model
from jaxcnn.errors import Argument, JaxcnnError
from jaxcnn.storage.files import check_writable
from jaxcnn.types import PathLike

DEFAULT_PORT = 7860
MAX_UPLOAD_MEGABYTES = 500
MAX_QUEUE_LENGTH = 8
_FRAME_HEIGHT = 900


class Server:
    """A running server, from `serve`. A notebook displays it as its page.

    Args:
        port: The port on 127.0.0.1.
        cleanup: What `close` undoes.

    Attributes:
        port: The port on 127.0.0.1.
        url: The address of the page.
    """

    def __init__(self, port: int, cleanup: contextlib.ExitStack) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}/"
        self._cleanup = cleanup
        atexit.register(self.close)

    def close(self) -> None:
        """Cancel any running work, keep its result so far, and stop the server."""
        self._cleanup.close()

    def _ipython_display_(self) -> None:
        # IPython and Colab are not dependencies: each is present whenever it is used here.
        from IPython.display import IFrame, display

        if "google.colab" in sys.modules:
            from google.colab.output import serve_kernel_port_as_iframe

            serve_kernel_port_as_iframe(self.port, height=_FRAME_HEIGHT)
        else:
            display(IFrame(self.url, "100%", _FRAME_HEIGHT))


def _bind_socket(port: int | None) -> socket.socket:
    if port is None:
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", DEFAULT_PORT))
    try:
        return socket.create_server(("127.0.0.1", port or 0))
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise JaxcnnError(
            f"cannot use port {port} ({reason}); choose another ", Argument("port")
        ) from None


def serve(
    *,
    port: int | None = None,
    output: PathLike = "stylized",
    model: PathLike | None = None,
    config: PathLike | None = None,
    weights: PathLike | None = None,
) -> Server:
    """Start the web page on this machine, in a background thread. This needs the extra `web`.

    Until it is closed, the environment variable GRADIO_TEMP_DIR names a directory within `output`.

    Args:
        port: The port on 127.0.0.1, or 0 for any free one. The default is 7860 if that is free.
        output: The directory for the results, and for the uploads that their commands name.
        model: A classifier's run directory or model file, for a tab that classifies images.
        config: The recipe name or TOML path of the standard quality. None selects the defaults.
        weights: A file of VGG weights. By default, they are downloaded once.

    Returns:
        The server. End a notebook's cell with it to show the page.

    Raises:
        JaxcnnError: If the extra is missing, the port is in use, `output` cannot be written, or the
            model, the config or the weights are invalid.
    """
    if importlib.util.find_spec("gradio") is None:
        raise JaxcnnError("serve needs the web extra: pip install gradio")
    output_directory = Path(output)
    check_writable(output_directory / "inputs" / "upload")
    classifier = None if model is None else load_model(model)
    with contextlib.ExitStack() as cleanup:
        listener = cleanup.enter_context(_bind_socket(port))
        output_directory.mkdir(parents=True, exist_ok=True)
        cache = cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix=".serve-", dir=output_directory)
        )
        cache_directory = Path(cache).resolve()
        # Gradio takes the directory of all the files that it serves only from this variable.
        cleanup.enter_context(mock.patch.dict(os.environ, GRADIO_TEMP_DIR=str(cache_directory)))

        import fastapi
        import gradio
        import uvicorn

        from jaxcnn.web import guard, page, theme
        from jaxcnn.web.workspace import Workspace

        workspace = Workspace(output_directory, cache_directory, config, weights)
        blocks = page.create_page(workspace, classifier).queue(
            max_size=MAX_QUEUE_LENGTH, api_open=False
        )
        app = gradio.mount_gradio_app(
            fastapi.FastAPI(openapi_url=None),
            blocks,
            "/",
            server_name="127.0.0.1",
            footer_links=[],
            run_history=False,
            show_error=False,
            max_file_size=MAX_UPLOAD_MEGABYTES * 10**6,
            ssr_mode=False,
            enable_monitoring=False,
            mcp_server=False,
            pwa=False,
            theme=theme.create_theme(),
            css=theme.create_stylesheet(),
        )
        guarded_app = guard.RequestGuard(
            app,
            cache_directory,
            is_embedded="ipykernel" in sys.modules,
            is_proxied="google.colab" in sys.modules,
        )
        server = uvicorn.Server(
            uvicorn.Config(
                guarded_app,
                log_config=None,
                log_level="critical",
                interface="asgi3",
                timeout_graceful_shutdown=1,
            )
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        bound_port = listener.getsockname()[1]
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(setattr, server, "should_exit", True)
        cleanup.callback(workspace.cancel_all)
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        if not server.started:
            raise JaxcnnError(f"the server on port {bound_port} failed to start")
        return Server(bound_port, cleanup.pop_all())
