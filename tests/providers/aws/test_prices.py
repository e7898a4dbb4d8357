import json

import pytest

from providers.aws.prices import ON_DEMAND_TTL, RETRY_AFTER, SPOT_TTL, Offer, PriceList
from providers.aws.session import AwsClient
from tests.providers.aws.account import ZONE
from tests.rig.waiting import wait_for

ON_DEMAND, SPOT = "GetProducts", "DescribeSpotPriceHistory"


def products(*prices):
    terms = ({"OnDemand": {"t": {"priceDimensions": {"d": {"pricePerUnit": {"USD": usd}}}}}} for usd in prices)
    return json.dumps({"PriceList": [json.dumps({"terms": one}) for one in terms]})


@pytest.fixture(autouse=True)
def price_lists(account):
    history = [(ZONE, "0.03", 2), (ZONE, "0.09", 1), ("us-east-1b", "0.05", 1)]
    items = "".join(
        f"<item><availabilityZone>{zone}</availabilityZone><spotPrice>{price}</spotPrice>"
        f"<timestamp>2026-01-0{day}T00:00:00Z</timestamp></item>"
        for zone, price, day in history
    )
    account.replies[SPOT] = f"<{SPOT}Response><spotPriceHistorySet>{items}</spotPriceHistorySet></{SPOT}Response>"
    account.replies[ON_DEMAND] = products("0.0000000000", "0.0960000000")


def test_groups_get_their_prices_through_the_limiter_without_holding_up_the_listing(account, provider, limiter):
    spot = account.add_template(InstanceMarketOptions={"MarketType": "spot"})
    half = {
        "LaunchTemplate": {"LaunchTemplateSpecification": account.add_template()},
        "InstancesDistribution": {"OnDemandPercentageAboveBaseCapacity": 50},
    }
    expected = {
        account.add_group(): 0.096,
        account.add_group(LaunchTemplate=spot): 0.03,
        account.add_group(LaunchTemplate=spot, zones=(ZONE, "us-east-1b")): 0.04,
        account.add_group(MixedInstancesPolicy=half): 0.063,
        account.add_group(tags={"nodetide.io/hourly-price": "7"}): 7,
    }
    account.silent.add(ON_DEMAND)
    provider.start()
    wait_for(lambda: account.count(ON_DEMAND) and provider.freshness()[0].synced)
    assert {group.price for group in provider.groups()} == {None, 7}
    account.silent.clear()
    wait_for(lambda: {group.id: group.price for group in provider.groups()} == expected)
    assert (account.count(ON_DEMAND), account.count(SPOT)) == (1, 1)
    wait_for(lambda: limiter.usage.total.requests == account.requests())


class Reader:
    def __init__(self, limiter, *offers):
        self.now = 1.0
        self.prices = PriceList(AwsClient(limiter, {}), lambda: None, lambda: self.now)
        self.prices.want(offers)

    def after(self, seconds):
        self.now += seconds
        self.prices.refresh()


def test_prices_are_read_rarely_and_kept_when_reading_them_fails(account, limiter):
    offer = Offer("m5.large", False, (ZONE,), 0.5)
    reader = Reader(limiter, offer)
    for seconds in (0, SPOT_TTL - 1, 1):
        reader.after(seconds)
    assert (account.count(ON_DEMAND), account.count(SPOT)) == (1, 2)
    account.replies[ON_DEMAND] = products("NaN")
    reader.after(ON_DEMAND_TTL)
    assert (reader.prices.price(offer), list(reader.prices.errors)) == (0.063, ["on-demand"])


def test_a_missing_permission_costs_one_call_for_all_types_and_is_named(account, limiter):
    offers = [Offer(name, False, (ZONE,), 0.0) for name in ("m5.large", "c5.large")]
    reader = Reader(limiter, *offers)
    account.denied.add(ON_DEMAND)
    reader.after(0)
    reader.after(RETRY_AFTER - 1)
    assert (account.count(ON_DEMAND), reader.prices.price(offers[0])) == (1, None)
    assert "allow pricing:GetProducts" in reader.prices.errors["on-demand"]
    account.denied.clear()
    reader.after(1)
    assert (reader.prices.price(offers[0]), reader.prices.errors) == (0.096, {})
