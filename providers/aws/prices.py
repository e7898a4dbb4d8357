"""Reads on-demand and spot prices from AWS, in US dollars an hour, on a thread of its own.

A listing only says which prices it wants and takes those that are known. So a slow or forbidden price list delays
nothing, and the group's price is estimated meanwhile.
"""

import json
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import fmean
from typing import TYPE_CHECKING

from autoscaler.model.nodes import INSTANCE_TYPE, OS, NodeTemplate
from autoscaler.provider import ProviderError, Refused
from providers.aws.errors import Denied
from providers.aws.launch_templates import LaunchChoices
from providers.aws.session import AwsClient
from providers.values import number

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

ON_DEMAND_TTL = 24 * 3600.0
SPOT_TTL = 3600.0
RETRY_AFTER = 600.0


@dataclass(frozen=True)
class Offer:
    """What a group launches: an instance type in some zones, of which a share from 0 to 1 are spot instances."""

    instance_type: str
    is_windows: bool
    zones: tuple[str, ...]
    spot_share: float

    @classmethod
    def of(
        cls, group: "AutoScalingGroupTypeDef", launchable: LaunchChoices, template: NodeTemplate | None
    ) -> "Offer | None":
        """A group of mixed types is priced as its smallest, which is also the size that planning counts on."""
        if not template or INSTANCE_TYPE not in template.labels:
            return None
        if policy := group.get("MixedInstancesPolicy"):
            on_demand = policy.get("InstancesDistribution", {}).get("OnDemandPercentageAboveBaseCapacity", 100)
            spot_share = 1 - on_demand / 100
        else:
            spot_share = float(any(settings.is_spot for settings in launchable.settings))
        is_windows = template.labels.get(OS) == "windows"
        return cls(template.labels[INSTANCE_TYPE], is_windows, tuple(group["AvailabilityZones"]), spot_share)

    @property
    def shares(self) -> dict["_Product", float]:
        """The products that the group buys, each with its share of the instances."""
        shares = {True: self.spot_share, False: 1 - self.spot_share}
        return {_Product(spot, self.instance_type, self.is_windows): share for spot, share in shares.items() if share}


@dataclass(frozen=True, order=True)
class _Product:
    is_spot: bool
    instance_type: str
    is_windows: bool

    @property
    def market(self) -> str:
        return "spot" if self.is_spot else "on-demand"


class PriceList:
    """`changed` is called when a listing would show something new. A price is kept if reading it again fails."""

    def __init__(
        self, aws: AwsClient, changed: Callable[[], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._aws, self._changed, self._clock = aws, changed, clock
        self._wanted: frozenset[_Product] = frozenset()
        self._prices: dict[_Product, Mapping[str, float]] = {}
        """By zone. An on-demand price holds in every zone, and is filed under the empty name."""
        self._due_at: dict[_Product, float] = {}
        self._wake, self._closed = threading.Event(), False
        self.errors: Mapping[str, str] = {}
        """By market: why some of its prices could not be read."""

    def start(self) -> None:
        threading.Thread(target=self._run, name="aws-prices", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def want(self, offers: Iterable[Offer]) -> None:
        self._wanted = frozenset(product for offer in offers for product in offer.shares)
        self._wake.set()

    def price(self, offer: Offer) -> float | None:
        """The expected price of the group's next instance, if every part of it is known."""
        total = 0.0
        for product, share in offer.shares.items():
            by_zone = self._prices.get(product, {})
            if not (prices := [by_zone[zone] for zone in ("", *offer.zones) if zone in by_zone]):
                return None
            total += share * fmean(prices)
        return round(total, 6)

    def refresh(self) -> None:
        """Reads the prices that are due. After a denial or an outage, the rest of that market wait for the retry."""
        due = sorted(product for product in self._wanted if self._due_at.get(product, 0.0) <= self._clock())
        errors: dict[str, str] = {}
        unavailable: set[str] = set()
        for product in due:
            self._due_at[product] = self._clock() + RETRY_AFTER
            if product.market in unavailable:
                continue
            try:
                self._prices[product] = self._spot(product) if product.is_spot else self._on_demand(product)
                self._due_at[product] = self._clock() + (SPOT_TTL if product.is_spot else ON_DEMAND_TTL)
            except (KeyError, TypeError, ValueError) as error:
                errors[product.market] = f"the price of {product.instance_type} cannot be read: {error!r}"
            except ProviderError as error:
                errors[product.market] = str(error)
                if isinstance(error, Denied) or not isinstance(error, Refused):
                    unavailable.add(product.market)
        if due:
            tried = {product.market for product in due}
            self.errors = {market: error for market, error in self.errors.items() if market not in tried} | errors
            self._changed()

    def _run(self) -> None:
        while self._wake.wait() and not self._closed:
            self._wake.clear()
            self.refresh()

    def _on_demand(self, product: _Product) -> dict[str, float]:
        attributes = {
            "regionCode": self._aws.region,
            "instanceType": product.instance_type,
            "operatingSystem": "Windows" if product.is_windows else "Linux",
            "operation": "RunInstances:0002" if product.is_windows else "RunInstances",
            "tenancy": "Shared",
            "capacitystatus": "Used",
        }
        filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in attributes.items()]
        prices = (
            number(dimension["pricePerUnit"]["USD"])
            for page in self._aws.pages("pricing", "get_products", ServiceCode="AmazonEC2", Filters=filters)
            for text in page["PriceList"]
            for term in json.loads(text)["terms"].get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
        )
        # Capacity Blocks, which are paid for in advance, are listed beside the ordinary product at a price of zero.
        if not (price := max(prices, default=0.0)):
            raise Refused(f"AWS lists no price for {product.instance_type}")
        return {"": price}

    def _spot(self, product: _Product) -> dict[str, float]:
        pages = self._aws.pages(
            "ec2",
            "describe_spot_price_history",
            InstanceTypes=[product.instance_type],
            ProductDescriptions=["Windows" if product.is_windows else "Linux/UNIX"],
            StartTime=datetime.now(UTC),
        )
        history = sorted((one for page in pages for one in page["SpotPriceHistory"]), key=lambda one: one["Timestamp"])
        return {one["AvailabilityZone"]: number(one["SpotPrice"]) for one in history}
