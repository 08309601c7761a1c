"""Pulumi runs this folder as the package that `pulumi package add` installs."""

from scrapeplan.components import package

package.serve()
