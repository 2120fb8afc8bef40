"""What may fold, when a fold pays, and what the model sees. Pure functions and frozen data.

Two rules hold throughout:

1. A layout changes only at its end, except in a fold. The provider's cache and the signatures on the model's
   thinking both depend on every byte that came before. So every change passes through `planner.settled`, which
   drops the thinking that it has invalidated.
2. A block covers whole exchanges, less the pinned items among them, so what is left is a valid request.

Theory of operation
===================

A history is a list of items: an *opening* (all before the first reply), then *exchanges* (a reply and what the client
answered). A `Layout` says which stretches of it stand in the view as blocks, and a `Shape` measures the one under the
other:

    | opening | block | pin | block | working set | live exchanges ... | tail |
                                    ^ frontier

For each request the caller hands `planner.plan` the last layout, a `Budget` and an `PlanContext`, and gets the next
layout. Nothing here remembers anything that could change the result. A plan has four steps:

    Is a fold due?      `estimate` weighs the reads that it would save against the rewrite that it would cost.
    Who writes it?      `nudges` may first ask the model, whose answer comes back later through `digests`.
    Fold.               `trail` turns the items from the frontier to the tail into notes, knowing from `calls` what
                        they mean. `blocks` fits the notes into an allowance. `planner.tidy` then distils blocks that
                        have outgrown their share, and has `working_set` choose anew from the `evidence`.
    Does it fit?        If not, `planner.squeeze` shortens the tail and has `patches` cut the largest texts.

A *position* is an index into the history; a *ref* is the number by which the model knows an item. Sizes are in
estimated tokens: the caller scales the budget to the provider's count.
"""
