"""Headless Chromium, driven over its DevTools pipe, so that clicks are real ones."""

import base64
import json
import os
import signal
import subprocess
from contextlib import contextmanager

# Chromium reads commands from descriptor 3 and answers on 4. As root it runs only without its sandbox.
LAUNCH = 'exec timeout 600 chromium "$@" 3<&0 4>&1 >/dev/null 2>&1'
OPTIONS = ["--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-background-networking"]
OPTIONS += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.getuid() == 0)]


class Browser:
    def __init__(self, process):
        self.process, self.events, self.session, self._number, self._unread = process, [], {}, 0, b""
        page = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **page, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def _next(self):
        while b"\0" not in self._unread:
            more = self.process.stdout.read1(2**20)
            assert more, "Chromium has stopped"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        if "id" not in (message := json.loads(text)):
            self.events.append(message)
        return message

    def call(self, method, **parameters):
        self._number += 1
        command = {"id": self._number, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self._next()).get("id") != self._number:
            pass
        return answer["result"]

    def open(self, path, width=1440, height=900):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.call("Page.navigate", url=path.absolute().as_uri())
        while not self._events("Page.loadEventFired"):
            self._next()

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({json.dumps(selector)}).innerText")

    def wait_for(self, selector):
        look = f"setInterval(() => document.querySelector({json.dumps(selector)}) && end(true), 10)"
        assert self.value(f"new Promise((end) => {{ {look}; setTimeout(end, 30000) }})"), self.faults()

    def mouse(self, kind, selector, across=0.5, up=0.5):
        """At shares of an element's width and height, from its lower left."""
        found = f"document.querySelector({json.dumps(selector)})"
        box = self.value(f"{found}.scrollIntoView({{block: 'nearest'}}), {found}.getBoundingClientRect().toJSON()")
        x, y = box["left"] + across * box["width"], box["bottom"] - up * box["height"]
        self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def click(self, *place):
        for kind in ("mousePressed", "mouseReleased"):
            self.mouse(kind, *place)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def _events(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def faults(self):
        """Errors, dialogs, and requests for anything but the page itself."""
        requests = [event["request"]["url"] for event in self._events("Network.requestWillBeSent")]
        complaints = self._events("Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening")
        return complaints + [url for url in requests[1:] if not url.startswith("data:")]


@contextmanager
def chromium(profile):
    command = ["bash", "-c", LAUNCH, "chromium", *OPTIONS, f"--user-data-dir={profile}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield Browser(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
