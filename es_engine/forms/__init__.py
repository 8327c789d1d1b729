"""The form in which a user has the parameters: an array of any shape, a tree of arrays, or a PyTorch module.

An optimizer knows only vectors. A `Form` builds the user's object from a vector, and reads the vector from such an
object. Nothing here imports PyTorch or JAX: whoever passes their objects has imported them already.
"""

from es_engine.forms.arrays import is_module
from es_engine.forms.base import Form
from es_engine.forms.choice import tree_form_of
from es_engine.forms.module_form import ModuleForm
from es_engine.forms.tree_form import TreeForm

__all__ = ["Form", "ModuleForm", "TreeForm", "is_module", "tree_form_of"]
