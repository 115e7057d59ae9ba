"""The program for librdkafka and the registry's client on a cluster with TLS, logins and ACLs."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from command import run
from support import CLIENT, CONSUMER, DEADLINE, check, create, expect, wait

# Of the user, and of the topic, group, transactional id and subject that are closed to them at first.
NAME = "python-secure"
# A topic and a group that the user may always read.
LOBBY = "python-secure-lobby"
PASSWORD = "correct, horse=battery"
AUTHORITY = Path(os.environ["LOGMILL_TLS_CA"])

REFUSALS = {
    KafkaError._AUTHENTICATION: "login refused",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "topic refused",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "group refused",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "transactional id refused",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "cluster refused",
}

Settings = dict[str, Any]


def with_password(mechanism: str, password: str) -> Settings:
    login = {"sasl.mechanism": mechanism, "sasl.username": NAME, "sasl.password": password}
    return CLIENT | {"security.protocol": "SASL_SSL", "ssl.ca.location": str(AUTHORITY)} | login


def with_certificate(chain: str, key: str) -> Settings:
    login = {"ssl.certificate.location": chain, "ssl.key.location": key}
    return CLIENT | {"security.protocol": "SSL", "ssl.ca.location": str(AUTHORITY)} | login


USER = with_password("SCRAM-SHA-256", PASSWORD)
ADMINISTRATOR = with_certificate(os.environ["LOGMILL_TLS_CERT"], os.environ["LOGMILL_TLS_KEY"])


def logmill(*arguments: str, stdin: str = "") -> str:
    return run([os.environ["LOGMILL"], *arguments], stdin)


def outcome(attempt: Callable[[], object]) -> object:
    """What an attempt gives, or how it is refused."""
    try:
        return attempt()
    except KafkaException as failure:
        if failure.args[0].code() not in REFUSALS:
            raise
        return REFUSALS[failure.args[0].code()]
    except SchemaRegistryError as failure:
        return f"HTTP {failure.http_status_code}"


def eventually(what: str, wanted: object, attempt: Callable[[], object]) -> None:
    """In a cluster, a change of rights takes a moment to reach each node."""

    def holds() -> bool:
        found = outcome(attempt)
        if found != wanted:
            print(f"{what} still gives {found!r}", file=sys.stderr)
        return found == wanted

    wait(f"{what} to give {wanted!r}", holds)


def topics(login: Settings) -> list[str]:
    """A failed login is only told to the callback for errors, while the client goes on trying."""
    errors: list[KafkaError] = []
    client = AdminClient(login | {"error_cb": errors.append})
    describing = client.describe_cluster(request_timeout=DEADLINE)

    def settled() -> bool:
        client.poll(0)
        return describing.done() or bool(errors)

    wait("a login", settled)
    if errors:
        raise KafkaException(errors[0])
    return sorted(client.list_topics(timeout=DEADLINE).topics)


def check_logins() -> None:
    """The topics that are listed show whose rights a login has."""
    for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"]:
        eventually(mechanism, [LOBBY], partial(topics, with_password(mechanism, PASSWORD)))
        wrong = with_password(mechanism, "a wrong password")
        expect(f"a wrong password with {mechanism}", "login refused", outcome(partial(topics, wrong)))
    logmill("certs", "--dir", str(AUTHORITY.parent), "--user", NAME)
    login = with_certificate(f"{AUTHORITY.parent}/{NAME}.pem", f"{AUTHORITY.parent}/{NAME}-key.pem")
    eventually("a certificate", [LOBBY], partial(topics, login))


def send(producer: Producer, value: bytes) -> int | None:
    reports: list[tuple[KafkaError | None, Message]] = []
    producer.produce(NAME, value, on_delivery=lambda error, message: reports.append((error, message)))
    expect("unacknowledged records", 0, producer.flush(DEADLINE))
    [(error, message)] = reports
    if error:
        raise KafkaException(error)
    return message.offset()


def produce() -> int | None:
    return send(Producer(USER | {"enable.idempotence": True}), b"idempotent")


def transact() -> str:
    producer = Producer(USER | {"transactional.id": NAME})
    producer.init_transactions(DEADLINE)
    producer.begin_transaction()
    send(producer, b"transactional")
    producer.commit_transaction(DEADLINE)
    return "committed"


def consumer(group: str = NAME) -> closing[Consumer]:
    return closing(Consumer(USER | CONSUMER | {"group.id": group, "enable.auto.commit": False}))


def poll_until(client: Consumer, done: Callable[[list[bytes | None]], object]) -> list[bytes | None]:
    values: list[bytes | None] = []

    def polled() -> object:
        if (message := client.poll(0.05)) is not None:
            if message.error():
                raise KafkaException(message.error())
            values.append(message.value())
        return done(values)

    wait("the consumer", polled)
    return values


def consume_in_group() -> list[bytes | None]:
    with consumer() as client:
        client.subscribe([NAME])
        values = poll_until(client, lambda values: len(values) == 2)
        client.commit(asynchronous=False)
        [committed] = client.committed([TopicPartition(NAME, 0)], DEADLINE)
        check(committed.offset >= 2, f"the group's offset is {committed.offset}")
        return values


def consume() -> list[bytes | None]:
    """The group is one that may be joined, so only the topic can be refused."""
    with consumer(LOBBY) as client:
        client.subscribe([NAME])
        return poll_until(client, bool)


def join() -> str:
    """The topic is one that may be read, so only the group can be refused."""
    with consumer() as client:
        client.subscribe([LOBBY])
        poll_until(client, lambda _: client.assignment())
        return "joined"


def allow(operation: str, resource: str, name: str, is_prefix: bool = False) -> AclBinding:
    """From the words of `logmill acl`."""
    kind = ResourceType[resource.upper().replace("-", "_")]
    pattern = ResourcePatternType.PREFIXED if is_prefix else ResourcePatternType.LITERAL
    return AclBinding(
        kind, name, pattern, f"User:{NAME}", "*", AclOperation[operation.upper()], AclPermissionType.ALLOW
    )


def matching(name: str | None, pattern: ResourcePatternType) -> AclBindingFilter:
    anything: Any = None
    return AclBindingFilter(
        ResourceType.ANY, name or anything, pattern, f"User:{NAME}", anything, AclOperation.ANY, AclPermissionType.ANY
    )


def create_acls(admin: AdminClient, acls: Iterable[AclBinding]) -> None:
    for future in admin.create_acls(list(acls)).values():
        future.result()


def expect_acls(admin: AdminClient, wanted: set[AclBinding]) -> None:
    described = admin.describe_acls(matching(None, ResourcePatternType.ANY)).result()
    expect("the ACLs of describe_acls", wanted, set(described))
    listed = [json.loads(line) for line in logmill("acl", "list", "--output", "json").splitlines()]
    own = [acl for acl in listed if acl["principal"] == NAME]
    check(not any(acl["deny"] for acl in own), f"nobody made a denial: {own}")
    found = {allow(acl["operation"], acl["resource"], acl["name"], acl["prefix"]) for acl in own}
    expect("the ACLs of `logmill acl list`", wanted, found)


def check_rights() -> None:
    admin, user = AdminClient(ADMINISTRATOR), AdminClient(USER)
    lobby = {allow("read", "topic", LOBBY), allow("read", "group", LOBBY)}
    granted = {
        allow("write", "topic", NAME),
        allow("read", "topic", NAME),
        allow("read", "group", "python-sec", is_prefix=True),
        allow("write", "transactional-id", NAME),
    }
    refusals: list[tuple[str, str, Callable[[], object]]] = [
        ("producing", "topic refused", produce),
        ("consuming", "topic refused", consume),
        ("joining", "group refused", join),
        ("a transaction", "transactional id refused", transact),
    ]
    for what, refusal, attempt in refusals:
        expect(what, refusal, outcome(attempt))
    expect("creating ACLs", "cluster refused", outcome(lambda: create_acls(user, granted)))
    expect_acls(admin, lobby)

    create_acls(admin, granted)
    expect_acls(admin, lobby | granted)
    eventually("producing", 0, produce)
    eventually("a transaction", "committed", transact)
    eventually("consuming", [b"idempotent", b"transactional"], consume_in_group)

    [deleting] = admin.delete_acls([matching(NAME, ResourcePatternType.MATCH)]).values()
    expect("the deleted ACLs", granted, set(deleting.result()))
    expect_acls(admin, lobby)
    for what, refusal, attempt in refusals:
        eventually(what, refusal, attempt)


def check_registry() -> None:
    url = ",".join(f"https://{node}" for node in os.environ["LOGMILL_SERVER"].split(","))
    schema = Schema('{"type":"record","name":"Order","fields":[{"name":"item","type":"string"}]}', "AVRO")

    def registry(password: str | None = PASSWORD) -> SchemaRegistryClient:
        """A client keeps what it has learnt, so each attempt takes a new one."""
        login = {"basic.auth.user.info": f"{NAME}:{password}"} if password else {}
        return SchemaRegistryClient({"url": url, "ssl.ca.location": str(AUTHORITY)} | login)

    def register() -> list[str]:
        registry().register_schema(NAME, schema)
        return registry().get_subjects()

    expect("the registry without a login", "HTTP 401", outcome(registry(None).get_subjects))
    expect("the registry with a wrong password", "HTTP 401", outcome(registry("a wrong password").get_subjects))
    expect("registering", "HTTP 403", outcome(register))
    rule = ["--allow-principal", NAME, "--operation", "read,write", "--schema", NAME]
    logmill("acl", "create", *rule)
    eventually("registering", [NAME], register)
    number = registry().get_latest_version(NAME).schema_id
    assert number is not None
    expect(
        "the schema", json.loads(schema.schema_str or ""), json.loads(registry().get_schema(number).schema_str or "")
    )
    logmill("acl", "delete", *rule)
    eventually("reading a schema", "HTTP 403", lambda: registry().get_schema(number))


if __name__ == "__main__":
    for topic in [NAME, LOBBY]:
        create(topic, 1, ADMINISTRATOR)
    logmill("user", "create", NAME, stdin=PASSWORD)
    for resource in ["--topic", "--group"]:
        logmill("acl", "create", "--allow-principal", NAME, "--operation", "read", resource, LOBBY)
    check_logins()
    check_rights()
    check_registry()
