"""GitHub and Notion on loopback, as their documentation describes them."""

import json
import re
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

ACCESS = "plain-words-that-open-the-door"


class Service:
    """A JSON API on loopback.

    `faults` holds pairs of a text and a reply. A pair answers the first request whose path or body contains its text,
    and is then used up. A reply is (status, headers, body), or None to hang up.
    """

    def __init__(self):
        self.requests = []
        self.faults = []
        self.now = datetime(2026, 2, 1, tzinfo=UTC)
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                if not (reply := service.receive(self.path, self.headers, body)):
                    self.close_connection = True
                    return
                status, headers, data = reply
                content = data if isinstance(data, bytes) else json.dumps(data).encode()
                self.send_response_only(status)
                usual = {"Content-Length": len(content), "Date": format_datetime(service.now, usegmt=True)}
                for name, value in (usual | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def receive(self, path, headers, body):
        self.requests.append((path, headers.get("Authorization")))
        for fault in self.faults:
            if fault[0] in f"{path} {json.dumps(body)}":
                self.faults.remove(fault)
                return fault[1]() if callable(fault[1]) else fault[1]
        return self.answer(urlsplit(path).path, dict(parse_qsl(urlsplit(path).query)), headers, body)

    def tick(self, minutes=10):
        self.now += timedelta(minutes=minutes)
        return f"{self.now:%Y-%m-%dT%H:%M:%SZ}"


class GitHub(Service):
    """An Enterprise server with the repository acme/ferry."""

    def __init__(self):
        super().__init__()
        self.lists = {"issues": [], "issues/comments": [], "pulls/comments": []}
        self.reviews = {}
        self._ids = 0

    def add(self, kind, body, minutes=10, **fields):
        self._ids += 1
        now, user = self.tick(minutes), {"login": "ann"}
        row = {"id": self._ids, "body": body, "user": user, "created_at": now, "updated_at": now, **fields}
        self.lists[kind].append(row | {"html_url": f"https://git.example/acme/ferry/{kind}/{self._ids}"})
        return self.lists[kind][-1]

    def issue(self, title, body, **fields):
        number = len(self.lists["issues"]) + 1
        return self.add("issues", body, **{"number": number, "title": title, "state": "open", "labels": [], **fields})

    def pull(self, title, body, **fields):
        return self.issue(title, body, pull_request={"merged_at": None}, **fields)

    def comment(self, issue, body, **fields):
        return self.add("issues/comments", body, issue_url=f"{self.url}/issues/{issue['number']}", **fields)

    def review_comment(self, pull, body, path):
        return self.add(
            "pulls/comments", body, pull_request_url=f"{self.url}/pulls/{pull['number']}", path=path, line=3
        )

    def review(self, pull, body, state="APPROVED"):
        self._ids += 1
        now = pull["updated_at"] = self.tick()
        review = {"id": f"PRR_{self._ids}", "body": body, "state": state, "author": {"login": "bo"}, "url": None}
        self.reviews.setdefault(pull["number"], []).append(review | {"submittedAt": now, "updatedAt": now})

    def edit(self, row, **fields):
        row.update(fields, updated_at=self.tick())

    def answer(self, path, query, headers, body):
        if not headers.get("User-Agent") or headers.get("X-GitHub-Api-Version") != "2022-11-28":
            return 400, {}, {"message": "A header is missing."}
        sent = headers.get("Authorization")
        if sent not in (None, f"Bearer {ACCESS}") or (path == "/api/graphql" and not sent):
            return 401, {}, {"message": f"Bad credentials: {sent}"}
        if path == "/api/graphql":
            return 200, {}, {"data": {"repository": self._graphql(body["query"], body["variables"])}}
        found = re.fullmatch(r"/api/v3/(?:repos/acme/ferry|repositories/7)/(.*)", path)
        if not found or found[1] not in self.lists:
            return 404, {}, {"message": "Not Found"}
        rows = [row for row in self.lists[found[1]] if row["updated_at"] >= query.get("since", "")]
        rows = [row for row in rows if query.get("state") == "all" or row.get("state", "open") == "open"]
        rows.sort(key=lambda row: row[f"{query.get('sort', 'created')}_at"], reverse=query.get("direction") != "asc")
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        link = f'<{self.url}/api/v3/repositories/7/{found[1]}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        return 200, {"Link": link} if rows[page * size :] else {}, rows[(page - 1) * size : page * size]

    def _graphql(self, query, variables):
        def connection(nodes, field, after):
            start = int(after or 0)
            end = start + int(re.search(rf"{field}\(first: (\d+)", query)[1])
            return {"nodes": nodes[start:end], "pageInfo": {"hasNextPage": end < len(nodes), "endCursor": str(end)}}

        if "number" in variables:
            reviews = connection(self.reviews[variables["number"]], "reviews", variables["after"])
            return {"pullRequest": {"reviews": reviews}}
        order, pulls = variables["order"], [row for row in self.lists["issues"] if "pull_request" in row]
        pulls.sort(key=lambda row: row[order["field"].lower()], reverse=order["direction"] == "DESC")
        page = connection(pulls, "pullRequests", variables["after"])
        page["nodes"] = [
            {
                "number": pull["number"],
                "updatedAt": pull["updated_at"],
                "reviews": connection(self.reviews.get(pull["number"], []), "reviews", None),
            }
            for pull in page["nodes"]
        ]
        return {"pullRequests": page}


def rich(text):
    return [{"type": "text", "plain_text": text, "href": None}]


class Notion(Service):
    def __init__(self):
        super().__init__()
        self.pages = {}
        self.children = {}
        self.sources = {}
        self.unsearchable = set()
        self.most_rows = 10_000
        self._ids = 0

    def _id(self):
        self._ids += 1
        return f"1a2b3c4d-aaaa-4bbb-8ccc-{self._ids:011x}f"

    def block(self, kind, text="", *children, **body):
        key = self._id()
        self.children[key] = list(children)
        return {"id": key, "type": kind, "has_children": bool(children), kind: {"rich_text": rich(text), **body}}

    def source(self, name):
        key = self._id()
        self.sources[key] = {"object": "data_source", "id": key, "title": rich(name)}
        return key

    def page(self, title, *blocks, source=None, **properties):
        key, now = self._id(), self.tick(30)
        self.children[key] = [self.block("paragraph", each) if isinstance(each, str) else each for each in blocks]
        self.pages[key] = {
            "object": "page",
            "id": key,
            "url": f"https://notion.example/{key}",
            "parent": {"type": "data_source_id", "data_source_id": source} if source else {"type": "workspace"},
            "in_trash": False,
            "created_time": now,
            "last_edited_time": now,
            "created_by": {"object": "user", "id": "u1"},
            "properties": {"Name": {"type": "title", "title": rich(title)}, **properties},
        }
        return self.pages[key]

    def edit(self, page, text):
        self.children[page["id"]] = [self.block("paragraph", text)]
        page["last_edited_time"] = self.tick(30)

    def answer(self, path, query, headers, body):
        if headers.get("Authorization") != f"Bearer {ACCESS}":
            return _error(401, "unauthorized")
        if headers.get("Notion-Version") != "2025-09-03":
            return _error(400, "missing_version")
        shown = [page for page in self.pages.values() if not page["in_trash"]]
        match path.split("/")[2:]:
            case ["search"] if body["filter"]["value"] == "data_source":
                return _listed(list(self.sources.values()), body)
            case ["search"]:
                found = [page for page in shown if page["id"] not in self.unsearchable]
                return _listed(sorted(found, key=lambda page: page["last_edited_time"], reverse=True), body)
            case ["data_sources", key, "query"] if key in self.sources:
                rows = [page for page in shown if page["parent"].get("data_source_id") == key]
                for each in body.get("filter", {}).get("and", ()):
                    rows = [row for row in rows if row[each["timestamp"]] >= each[each["timestamp"]]["on_or_after"]]
                status, _, listed = _listed(rows[: self.most_rows], body)
                is_cut = rows[self.most_rows :] and not listed["has_more"]
                return status, {}, listed | ({"request_status": {"type": "incomplete"}} if is_cut else {})
            case ["databases", key] if key == "d" * 32:
                return 200, {}, {"data_sources": [{"id": key, "name": "Routes"} for key in self.sources][:1]}
            case ["blocks", key, "children"] if key in self.children:
                return _listed(self.children[key], query)
            case ["pages", key] if key in self.pages:
                return 200, {}, self.pages[key]
            case ["users", "u1"]:
                return 200, {}, {"object": "user", "name": "Zoë"}
        return _error(404, "object_not_found")


def _listed(results, asked):
    if not str(asked.get("start_cursor", 0)).isdecimal():
        return _error(400, "validation_error")
    start = int(asked.get("start_cursor", 0))
    end = start + min(int(asked.get("page_size", 100)), 100)
    has_more = end < len(results)
    return 200, {}, {"results": results[start:end], "has_more": has_more, "next_cursor": str(end) if has_more else None}


def _error(status, code):
    return status, {}, {"object": "error", "status": status, "code": code, "message": code.replace("_", " ")}
