"""The neural tangent kernel J Jᵀ, on a model's outputs."""

import copy

import numpy as np

from functrans import jit, jvp, tree, vjp
from functrans._src.watch.reach import watch_ahead
from functrans.curvature._batch_job import not_finite
from functrans.curvature._compiled import changed_error, flat_params
from functrans.curvature._fields import Function
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._sources import Source
from functrans.curvature._vectors import Array, is_finite
from functrans.data._batch import copied, loaded, uploaded
from functrans.errors import FunctransValueError


def output_layout(model: Function, params: Tree, inputs: Tree) -> TreeLayout:
    leaves, structure = tree.flatten(vjp(lambda params: model(params, inputs), params)[0])
    return TreeLayout(
        structure, list(map(np.shape, leaves)), [np.result_type(leaf, np.float16) for leaf in leaves]
    )


class TangentKernel(Source):
    name = "tangent kernel"
    is_in_params = False

    def __init__(
        self, model: Function, layout: TreeLayout, params: Tree, inputs: Tree, backend: str = "auto"
    ) -> None:
        self.backend = backend
        self.model, self.layout, self.inputs = model, layout, copied(loaded(inputs))
        self.params = layout.tree(flat_params(layout, params))
        self.outputs = outputs = output_layout(model, self.params, self.inputs)

        def product(params: Tree, inputs: Tree, vector: Tree) -> Tree:
            def f(params: Tree) -> Tree:
                return outputs.joined(tree.leaves(model(params, inputs)))

            return jvp(f, (params,), vjp(f, params)[1](vector))[1]

        self._product, self._captured = jit(product, backend=backend), watch_ahead(model)
        self._place()

    def _place(self) -> None:
        """Derivatives and pickles use the copies on the host."""
        self._operands = (
            uploaded((self.params, self.inputs)) if self.is_on_device else (self.params, self.inputs)
        )

    def at(self, params: Tree, data: object) -> Source:
        moved = copy.copy(self)
        moved.params, moved._captured = (
            self.layout.tree(flat_params(self.layout, params)),
            watch_ahead(self.model),
        )
        if data is not None:
            moved.inputs = copied(loaded(data))
            if (
                shapes := output_layout(self.model, moved.params, moved.inputs).shapes
            ) != self.outputs.shapes:
                raise FunctransValueError(
                    f"These inputs give outputs of the shapes {shapes}, not {self.outputs.shapes}.\nCall ntk again."
                )
        moved._place()
        return moved

    def product_at(self, params: Tree, vector: Tree) -> Tree:
        return self._product(params, self.inputs, vector)

    def multiply(self, rows: Array) -> Array:
        if not self._captured.unchanged():
            raise changed_error(self._captured)
        params, inputs = self._operands
        if not is_finite(products := np.stack([self._product(params, inputs, row) for row in rows])):
            raise not_finite(self.name, "")
        return products
