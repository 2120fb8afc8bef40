"""Signs again what bili sends in place of a request that its client has signed for AWS.

Three rules hold, and a request that meets any less passes untouched:

1. It comes from a launch of the proxy's own user, never from a token's holder or another user.
2. The launch's own environment resolves to credentials with the request's access key id.
3. Those credentials give the request's own signature. So bili signs only for a client that could have signed itself.

A secret key is held in memory for as long as its launch, and is never written or logged.
"""
