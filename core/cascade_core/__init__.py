"""Bundles, the stage loop, preprocessing and the activation codec. Nothing here touches the network."""
