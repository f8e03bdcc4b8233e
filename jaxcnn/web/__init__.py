"""The web page of `jaxcnn serve`. Only `server` may be imported without the extra `web`."""
