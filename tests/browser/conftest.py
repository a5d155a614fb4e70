import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

from browser import chromium
from browser.graphs import CONFIG


class Page:
    def __init__(self, browser, folder):
        self.browser, self.path = browser, folder / "run.html"

    def open(self, graph, config=CONFIG, **screen):
        graph.trace(config).save(self.path)
        chromium.emulate(self.browser, **screen)
        self.browser.get(self.path.as_uri())
        self.wait()

    def wait(self):
        WebDriverWait(self.browser, 120, 0.02).until(lambda _: self.count("body:not([aria-busy]) #panel h2"))

    def click(self, text, within="body"):
        """Press the first visible button whose text starts so."""
        script = "return [...document.querySelectorAll(arguments[0] + ' button')].find("
        script += "(button) => button.checkVisibility() && button.textContent.startsWith(arguments[1]))"
        self.browser.execute_script(script, within, text).click()

    def search(self, words):
        self.find("#search").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE, words)

    def text(self, selector):
        return self.texts(selector)[0]

    def texts(self, selector):
        """What each element shows, on one line."""
        script = "return [...document.querySelectorAll(arguments[0])].map((found) => found.innerText)"
        return [" ".join(text.split()) for text in self.browser.execute_script(script, selector)]

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def count(self, selector):
        return len(self.browser.find_elements("css selector", selector))

    def cell(self, row, step):
        return self.find(f'[aria-label^="{row}, step {step},"]')

    def press(self, *keys):
        self.browser.switch_to.active_element.send_keys(*keys)

    def script(self, source):
        return self.browser.execute_script(source)

    @property
    def panel(self):
        return self.text("#panel")

    @property
    def chosen(self):
        return self.script(
            "return document.getElementById(grid.getAttribute('aria-activedescendant')).getAttribute('aria-label')"
        )


@pytest.fixture(scope="package")
def browser():
    with chromium.start() as started:
        yield started


@pytest.fixture
def page(browser, tmp_path):
    yield Page(browser, tmp_path)
    assert browser.get_log("browser") == []  # script errors and refused loads land here
