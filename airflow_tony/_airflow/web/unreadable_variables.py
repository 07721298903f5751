"""Before Airflow 3.3, a task cannot tell a Variable that cannot be decrypted from none, and would replace it.

So the API server answers with an error for such a Variable of ours, in place of "not found".
"""

import asyncio
import re
from typing import Any


class UnreadableVariableMiddleware:
    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        app = self._app
        if scope.get("method") == "GET" and (asked := re.search(r"/execution/variables/(tony_\w+)$", scope["path"])):
            from starlette.responses import JSONResponse

            from airflow_tony._airflow.lookups import is_undecryptable

            if await asyncio.to_thread(is_undecryptable, asked[1]):
                app = JSONResponse({"detail": {"message": "The Variable cannot be decrypted"}}, 409)
        await app(scope, receive, send)
