"""HTTP. A request passes the `gateway`, then a module of `routes`, which decodes it with `codecs`,
scores it through the `runtime`, and encodes the reply.
"""
