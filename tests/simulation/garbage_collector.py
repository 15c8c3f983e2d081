"""Deletes an object once all of its owners have gone."""

from tests.simulation.store import owner_uids


def collect_garbage(store):
    uids = {stored["metadata"]["uid"] for stored in store.objects.values()}
    for (plural, name), stored in list(store.objects.items()):
        owners = owner_uids(stored)
        if owners and uids.isdisjoint(owners):
            store.delete(plural, name)
