"""Records what has not been recorded yet, and changes nothing that has."""

import tensord
from compat import conversation, listing, store

for part in listing.PARTS:
    listing.extend(part)
for path in conversation.FOLDER.iterdir():
    path.write_text(conversation.play(path))
if not (store.FOLDER / tensord.__version__).exists():
    store.record(store.FOLDER / tensord.__version__)
