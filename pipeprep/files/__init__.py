"""Where images come from: folders, archives and buckets, all behind `Tree`."""
