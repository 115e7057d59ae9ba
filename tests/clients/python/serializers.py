"""Confluent's serializers register schemas and write records that jobs read, and read what jobs write.

LOGMILL_SERVER has the nodes' own addresses, and LOGMILL the program.
"""

import json
import os
import subprocess
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from librdkafka import flush, idempotent_producer, reader
from support import CLIENT, DEADLINE, check, expect, midway

REGISTRY = SchemaRegistryClient({"url": ",".join(f"http://{node}" for node in os.environ["LOGMILL_SERVER"].split(","))})
MOMENT = datetime(1969, 12, 31, 23, 59, 59, 123456, UTC)
MOMENT_TEXT = "1969-12-31T23:59:59.123456Z"
BIG = 2**53 + 1


def logmill(*arguments: str) -> list[Any]:
    command = [os.environ["LOGMILL"], *arguments, "--output", "json"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line, parse_float=Decimal) for line in printed.splitlines()]


def write(topic: str, serializer: Callable[..., Any], value: object) -> None:
    producer = idempotent_producer({})
    producer.produce(topic, serializer(value, SerializationContext(topic, MessageField.VALUE)))
    flush(producer)


def results(job: str, topic: str, count: int) -> list[Message]:
    logmill("job", "wait", job)
    consumer = reader()
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    messages = consumer.consume(count, DEADLINE)
    consumer.close()
    return messages


def values(job: str, topic: str, deserializer: Callable[..., Any], count: int) -> list[Any]:
    context = SerializationContext(topic, MessageField.VALUE)
    return [deserializer(message.value(), context) for message in results(job, topic, count)]


def avro_record(name: str, /, **fields: object) -> str:
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": listed})


def avro() -> None:
    logmill("topic", "create", "avro", "--config", "value.schema.validation=true")
    REGISTRY.register_schema("buyer", Schema(avro_record("Buyer", name="string"), "AVRO"))
    fields: dict[str, object] = {
        "id": "long",
        "at": {"type": "long", "logicalType": "timestamp-micros"},
        "day": {"type": "int", "logicalType": "date"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2},
        "buyer": ["null", "shop.Buyer"],
        "tags": {"type": "map", "values": {"type": "array", "items": "double"}},
    }
    references = [SchemaReference("shop.Buyer", "buyer", 1)]
    price = Decimal("-123456789012345678.91")
    order = {
        "id": BIG,
        "at": MOMENT,
        "day": date(1900, 1, 2),
        "price": price,
        "buyer": {"name": "é"},
        "tags": {"a": [0.5]},
    }
    write("avro", AvroSerializer(REGISTRY, Schema(avro_record("Order", **fields), "AVRO", references)), order)
    logmill("sql", "CREATE TABLE avro WITH (format = 'avro-confluent')")
    logmill("sql", "CREATE MATERIALIZED VIEW avro_copy WITH (format = 'avro-confluent') AS SELECT * FROM avro")
    keyed = "WITH (format = 'avro-confluent', key_format = 'avro-confluent') AS SELECT day, max(id) AS id FROM avro"
    logmill("sql", f"CREATE MATERIALIZED VIEW avro_days {keyed} GROUP BY day")
    expect("the printed record", [order | {"at": MOMENT_TEXT, "day": "1900-01-02"}], logmill("consume", "avro"))

    del fields["tags"]
    write("avro", AvroSerializer(REGISTRY, Schema(avro_record("Order", **fields), "AVRO", references)), order)
    expect("the copy", [order, order | {"tags": None}], values("avro_copy", "avro_copy", AvroDeserializer(REGISTRY), 2))
    key = results("avro_days", "avro_days", 1)[0].key()
    context = SerializationContext("avro_days", MessageField.KEY)
    expect("the key", {"day": order["day"]}, AvroDeserializer(REGISTRY)(key, context))
    try:
        REGISTRY.register_schema("avro-value", Schema(avro_record("Order", id="string"), "AVRO"))
        raise AssertionError("an incompatible schema was registered")
    except SchemaRegistryError as refusal:
        check(refusal.http_status_code == 409 and "`id`" in refusal.error_message, f"it was refused with {refusal}")

    errors: list[KafkaError | None] = []
    producer = Producer(CLIENT)
    producer.produce("avro", b"\0\0\0\0\2junk", on_delivery=lambda error, _: errors.append(error))
    flush(producer)
    expect("the errors of a bad record", [KafkaError.INVALID_RECORD], [error and error.code() for error in errors])


def message_class(name: str, *files: str) -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for file in files:
        pool.Add(text_format.Parse(f"syntax: 'proto3' {file}", descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def field(name: str, number: int, kind: str, label: str = "OPTIONAL") -> str:
    typed = f"type: TYPE_MESSAGE type_name: '{kind}'" if "." in kind else f"type: TYPE_{kind}"
    return f"field {{ name: '{name}' number: {number} label: LABEL_{label} {typed} }}"


def protobuf() -> None:
    stop = f"name: 'geo/stop.proto' package: 'geo' message_type {{ name: 'Stop' {field('km', 1, 'FLOAT')} }}"
    imports = "dependency: ['geo/stop.proto', 'google/protobuf/timestamp.proto']"
    fields = [
        field("id", 1, "SINT64"),
        field("at", 2, ".google.protobuf.Timestamp"),
        field("stops", 7, ".geo.Stop", "REPEATED"),
    ]
    messages = f"message_type {{ name: 'Other' }} message_type {{ name: 'Ride' {' '.join(fields)} }}"
    ride_class = message_class("Ride", stop, f"name: 'ride.proto' {imports} {messages}")
    ride = ride_class(id=-BIG, at=MOMENT, stops=[{"km": 1.5}, {}])
    logmill("topic", "create", "rides")
    write("rides", ProtobufSerializer(ride_class, REGISTRY), ride)
    printed = {"id": -BIG, "at": MOMENT_TEXT, "stops": [{"km": 1.5}, {"km": 0}]}
    expect("the printed record", [printed], logmill("consume", "rides"))

    options = "format = 'protobuf', message = 'Ride'"
    logmill("sql", f"CREATE TABLE rides WITH ({options}); CREATE TABLE same WITH ({options}, subject = 'rides-value')")
    logmill("sql", "CREATE JOB copy_rides AS INSERT INTO same SELECT * FROM rides")
    expect("the copy", [ride], values("copy_rides", "same", ProtobufDeserializer(ride_class, {}, REGISTRY), 1))

    logmill("sql", "CREATE MATERIALIZED VIEW times WITH (format = 'protobuf') AS SELECT id, at FROM rides")
    own = f"message_type {{ name: 'times' {field('id', 1, 'INT64')} {fields[1]} }}"
    times_class = message_class("times", stop, f"name: 'times.proto' {imports} {own}")
    found = values("times", "times", ProtobufDeserializer(times_class, {}, REGISTRY), 1)
    expect("the view", [times_class(id=-BIG, at=MOMENT)], found)


def json_schema() -> None:
    REGISTRY.register_schema("name", Schema(json.dumps({"type": "string", "minLength": 1}), "JSON"))
    properties = {
        "n": {"type": "integer"},
        "by": {"$ref": "name.json"},
        "at": {"type": "string", "format": "date-time"},
    }
    text = json.dumps({"title": "Note", "type": "object", "properties": properties})
    note = {"n": BIG, "by": "é", "at": MOMENT_TEXT}
    logmill("topic", "create", "notes", "--config", "value.schema.validation=true")
    write("notes", JSONSerializer(Schema(text, "JSON", [SchemaReference("name.json", "name", 1)]), REGISTRY), note)
    logmill("sql", "CREATE TABLE notes WITH (format = 'json-confluent')")
    logmill("sql", "CREATE MATERIALIZED VIEW notes_copy WITH (format = 'json-confluent') AS SELECT * FROM notes")
    deserializer = JSONDeserializer(None, schema_registry_client=REGISTRY)
    expect("the copy", [note], values("notes_copy", "notes_copy", deserializer, 1))


if __name__ == "__main__":
    avro()
    midway()
    protobuf()
    json_schema()
