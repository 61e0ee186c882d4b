"""Changes that leave a specification well-formed, so that each reaches a rule: one field of one message at a time."""

from google.protobuf.descriptor import FieldDescriptor

from irbridge.formats.coreml.schema import spec

_NUMBERS = [0, 0, 1, 1, 2, 3, 5, -1, -2, -7, 2**31 - 1, 2**40, 2**63 - 1, 2**64 - 1, 0.5, float("inf"), float("nan")]


def _messages(message):
    yield message
    for field, item in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in item if hasattr(item, "add") else [item]:
                yield from _messages(inner)


def _change(message, field, names, rng):
    item = getattr(message, field.name)
    new = rng.choice(names if field.type == FieldDescriptor.TYPE_STRING else _NUMBERS)
    if hasattr(item, "append"):
        at, choice = rng.randrange(len(item) or 1), rng.randrange(3)
        if choice:
            del item[at : at + 1]
        if choice < 2:
            item.insert(at, item[0] if field.message_type else new)
    elif field.message_type:
        message.ClearField(field.name) if rng.random() < 0.5 else item.SetInParent()
    else:
        setattr(message, field.name, new)


def mutate_fields(seed, rng):
    model = spec.Model.FromString(seed)
    messages = [message for message in _messages(model) if message.DESCRIPTOR.fields]
    names = [name for message in messages if message.DESCRIPTOR.name == "NeuralNetworkLayer" for name in message.input]
    for message in rng.sample(messages, rng.choice([1, 1, 2])):
        given = [field for field, _ in message.ListFields()]
        try:
            _change(message, rng.choice(rng.choice([given, None]) or message.DESCRIPTOR.fields), [*names, ""], rng)
        except (TypeError, ValueError, IndexError, AttributeError, OverflowError):  # The field cannot hold that.
            continue
    return model.SerializeToString()
