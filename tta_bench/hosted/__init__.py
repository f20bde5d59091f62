"""Hosted embedding APIs as backbones."""
