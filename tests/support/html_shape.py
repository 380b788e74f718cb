"""Reads a page into its text and its tags, to show that a user's text added no markup."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.shape, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.shape.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.text += data
