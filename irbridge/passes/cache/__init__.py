"""A decoder's key-value cache as state of a fixed capacity.

`decoder` finds what each input and output is. `unmasking` restates the graph for one text without padding, in terms of
two sizes: the tokens before this call, and those in it. `padding` then gives every axis that grows a fixed length, and
`state` puts these together. The source's own masks and position terms stay, so windows and biases need no special case.
"""
