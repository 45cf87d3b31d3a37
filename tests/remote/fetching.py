"""Uses a provider's addresses without dlstore's reader, and looks for secrets in errors."""

import traceback

import urllib3


def fetch(url, was_refused=False):
    """The object's bytes, or the status of the refusal."""
    address = url.address(was_refused)
    headers = dict(line.split(": ", 1) for line in address.headers)
    with urllib3.PoolManager(ca_certs=address.authorities or None) as pool:
        reply = pool.request("GET", address.url, headers=headers)
    return reply.data if reply.status == 200 else reply.status


def keys(url, **options):
    return [entry.key for entry in url.list(**options)]


def all_text_of(error):
    """With the errors behind it, even those that a traceback leaves out."""
    texts = []
    while error is not None:
        texts += [repr(error), *traceback.format_exception_only(error)]
        error = error.__cause__ or error.__context__
    return "\n".join(texts)
