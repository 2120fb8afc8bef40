"""Strict stand-in providers with a bill. They share no code with the proxy, so they are an independent check of it."""

from bili_mitm.simulator.billing import Bill
from bili_mitm.simulator.credentials import AwsKey
from bili_mitm.simulator.rules import Rules
from bili_mitm.simulator.script import Call, Failure, Model, Prompt, Reply, Result
from bili_mitm.simulator.server import Simulator

__all__ = ["AwsKey", "Bill", "Call", "Failure", "Model", "Prompt", "Reply", "Result", "Rules", "Simulator"]
