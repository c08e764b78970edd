"""Reports: a controller or a query gives a document, which is measured once and written in each format."""
