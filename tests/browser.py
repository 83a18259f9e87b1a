"""Headless Chromium, driven through its DevTools protocol on a pair of pipes."""

import base64
import json
import os
import select
import shutil
import subprocess

PROGRAM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), ""
)
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
]
TIMEOUT_SECONDS = 60


class Browser:
    def __init__(self, folder):
        flags = [*FLAGS, f"--user-data-dir={folder}"]
        if os.geteuid() == 0:  # Chromium's sandbox does not start as root.
            flags.append("--no-sandbox")
        # Chromium reads from descriptor 3 and writes to 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        self.process = subprocess.Popen(
            [*shell, PROGRAM, *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.unread, self.events, self.tab = b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.tab = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Network", "Log", "Runtime":
            self.call(f"{domain}.enable")

    def close(self):
        self.process.stdin.close()  # Which ends Chromium.
        try:
            self.process.wait(TIMEOUT_SECONDS)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self.tab}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while "id" not in (reply := self._receive()):
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0], "no answer"
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, "the browser has ended"
            self.unread += chunk
        line, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(line)
        if "method" in message:
            self.events.append(message)
        return message

    def _seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path, width=1280, height=800, scheme="light"):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._receive()

    def requests(self):
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]

    def console(self):
        return self._seen("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")

    def evaluate(self, script):
        reply = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for each matching element `e`."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map(e => {expression})")

    def texts(self, selector):
        return self.each(selector, r"e.innerText.replace(/\s+/g, ' ').trim()")

    def scroll_to(self, selector):
        """The first match's rectangle in the window."""
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        return self.evaluate(f"{element}.getBoundingClientRect().toJSON()")

    def point_at(self, selector):
        box = self.scroll_to(selector)
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)

    def screenshot(self):
        """The window, as a PNG."""
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
