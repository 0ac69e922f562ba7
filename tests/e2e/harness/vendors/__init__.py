"""Stand-ins for real vendors. Unlike a demo provider, each refuses what its vendor would refuse.

    def test_a_move(market):
        market["gpt"].is_down = True
        market["claude"].script(Answer("Hello."))
        assert market.talk("responses", "gpt,claude").say("Hi").text == "Hello."
        assert market["claude"].last.prompt.user == ["Hi"]

The rules come from the vendors' SDKs, documentation and bug reports. None was checked against a live service.
"""

from .market import HOME, Market
from .model import Answer, Call, Prompt, Refusal
from .public import PublicVendors
from .server import Vendor

__all__ = ["HOME", "Answer", "Call", "Market", "Prompt", "PublicVendors", "Refusal", "Vendor"]
