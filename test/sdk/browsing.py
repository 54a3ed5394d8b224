"""What the dashboard's tests share. As a script, it runs steps for the Go tests of clusters."""

import contextlib
import re
import shutil
import socket
import sys
import threading

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


class Tunnel:
    """Forwards another port to the dashboard's, as ssh -L does. While it is down, it hangs up."""

    def __init__(self, port):
        self.listener, self.ends, self.down = socket.create_server(("127.0.0.1", 0)), [], False
        self.origin = f"http://localhost:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port):
        while True:
            near = self.listener.accept()[0]
            if self.down:
                near.close()
                continue
            ends = [near, socket.create_connection(("127.0.0.1", port))]
            self.ends += ends
            for pair in (ends, ends[::-1]):
                threading.Thread(target=self.carry, args=pair, daemon=True).start()

    def carry(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def cut(self):
        self.down = True
        for end in self.ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextlib.contextmanager
def checked_page(browser, origin, path):
    """Give a page that must raise no error, and ask no other server for anything."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda m: "Failed to load" in m.text or faults.append(m.text))
    page.on("request", lambda r: r.url.startswith(origin) or faults.append(r.url))
    page.goto(origin + path)
    yield page
    assert page.locator("main img").count() == 0
    page.close()
    assert not faults


def named(page, role, name):
    return page.get_by_role(role, name=name, exact=isinstance(name, str))


def confirm(page, label):
    named(page, "button", label).first.click()
    named(page.get_by_role("dialog"), "button", label).click()


def column(page, table, number):
    return named(page, "table", table).locator(f"tbody td:nth-child({number})")


if __name__ == "__main__":
    port, path, steps, *args = sys.argv[1:]
    with chromium() as browser, checked_page(browser, Tunnel(int(port)).origin, path) as page:
        exec(steps, {**globals(), "re": re})
