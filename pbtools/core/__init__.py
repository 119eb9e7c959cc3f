"""The one pipeline that trains, certifies, saves and verifies every network. It is not public.

A `Recipe` names the data, a `Network`, a `Prior` and the training stages. `driver.run_recipe` turns
it into a `Run`, and `verify.verify_run` rechecks a saved one. docs/contributing.md has the map.
"""
