// Brings a panel to life. Each run has a kernel of its own, from the Jupyter server's REST API, and
// ends when its panel leaves the page. So no run is ever left without a Stop button.
(async () => {
  const NEWS = "application/vnd.gpulib.panel+json";
  const root = document.currentScript?.closest(".gpulib-panel");
  const settings = document.getElementById("jupyter-config-data");
  if (!root || !settings) return;
  const { baseUrl, token } = JSON.parse(settings.textContent);
  const [form, runButton, stopButton, verdict, outputs] =
    ["form", ".run", ".stop", ".verdict", ".outputs"].map((part) => root.querySelector(part));

  async function ask(method, path, body) {
    const headers = { "X-XSRFToken": document.cookie.match(/\b_xsrf=([^;]*)/)?.[1] ?? "" };
    if (token) headers.Authorization = `token ${token}`;
    // `keepalive` lets a request outlive its page.
    const options = { method, headers, body: JSON.stringify(body), keepalive: true };
    const response = await fetch(`${baseUrl}api/${path}`, options);
    const isGoneAlready = method === "DELETE" && response.status === 404;
    if (!response.ok && !isGoneAlready) throw new Error(`${response.status} ${response.statusText}`);
    return method === "DELETE" ? null : response.json();
  }

  // A session gives the notebook's path, even after a rename, and the name of its kind of kernel.
  async function findSession() {
    const sessions = await ask("GET", "sessions");
    return sessions.find((each) => each.type === "notebook" && each.kernel?.id === root.dataset.kernel);
  }

  function say(status, text) {
    verdict.dataset.status = verdict.firstChild.textContent = status;
    verdict.lastChild.textContent = text;
  }

  // Runs Python in a kernel and shows its news. Gives the verdict, once there is one.
  function follow(socket, code) {
    const header = { msg_id: "run", msg_type: "execute_request", session: "panel", version: "5.3" };
    const request = { channel: "shell", header, parent_header: {}, metadata: {} };
    const content = { code, silent: false, store_history: false, allow_stdin: false };
    socket.onopen = () => socket.send(JSON.stringify({ ...request, content }));
    return new Promise((resolve) => {
      const lost = (why) => resolve({ status: "stopped", text: `with no verdict: ${why}.` });
      socket.onclose = () => lost("the connection to Jupyter was lost");
      socket.onmessage = (event) => {
        const { header, content } = JSON.parse(event.data), news = content.data?.[NEWS];
        if (news?.status === "running") {
          say(news.status, news.text);
          // Unlike innerHTML, this runs a trace's script.
          outputs.append(document.createRange().createContextualFragment(news.html ?? ""));
        } else if (news) {
          resolve(news);
        } else if (header.msg_type === "shutdown_reply" || content.ename === "KeyboardInterrupt") {
          lost("its kernel was shut down");
        } else if (header.msg_type === "error") {
          lost(`${content.ename}: ${content.evalue}`);
        } else if (["restarting", "dead"].includes(content.execution_state)) {
          lost("its kernel died");
        }
      };
    });
  }

  // Resolves at a click on Stop, or once the panel has left the page.
  function untilStopped(signal) {
    return new Promise((resolve) => {
      const stop = () => resolve({ status: "stopped", text: "before it had a verdict." });
      stopButton.addEventListener("click", stop, { signal });
      const timer = setInterval(() => root.isConnected || stop(), 300);
      signal.addEventListener("abort", () => clearInterval(timer));
    });
  }

  async function run(typed, signal) {
    const stopped = untilStopped(signal);
    session = (await findSession()) ?? session;
    const kernel = await ask("POST", "kernels", { name: session.kernel.name, path: session.path });
    const shutDown = () => ask("DELETE", `kernels/${kernel.id}`);
    window.addEventListener("pagehide", shutDown, { signal });
    const address = new URL(`${baseUrl}api/kernels/${kernel.id}/channels?session_id=panel`, location);
    const socket = new WebSocket(address.href.replace(/^http/, "ws"));
    // JSON's strings and lists are also Python's, so what was typed stays text.
    const values = JSON.stringify([session.path.split("/").pop(), root.dataset.packed, typed]);
    const code = `from gpulib.check.panel import run; run(*${values})`;
    const ending = await Promise.race([follow(socket, code), stopped]);
    socket.onmessage = null;
    socket.close();
    stopButton.disabled = true;
    if (ending.status === "stopped") say("stopping", "…");
    await shutDown();
    return ending;
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    const fields = [...form.querySelectorAll(".field")];
    const typed = fields.map((field) => `${field.type === "checkbox" ? field.checked : field.value}`);
    const listeners = new AbortController();
    [runButton.disabled, stopButton.disabled] = [true, false];
    outputs.replaceChildren();
    say("running", "…");
    try {
      const { status, text } = await run(typed, listeners.signal);
      say(status, text);
    } catch (error) {
      say("no answer", `from the Jupyter server (${error.message}).`);
    }
    listeners.abort();
    [runButton.disabled, stopButton.disabled] = [false, true];
  };

  // A slider only writes into its field, which is what Run reads.
  for (const slider of form.querySelectorAll("[type=range]")) {
    const field = slider.parentNode.querySelector(".field");
    slider.oninput = () => (field.value = slider.value);
    field.oninput = () => /^-?\d+$/.test(field.value) && (slider.value = field.value);
  }

  // JupyterLab would take the arrows and Enter for its shortcuts. Ctrl+S and the like stay its own.
  form.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey || event.key === "Escape")) event.stopPropagation();
  });

  // A panel that was saved with an earlier kernel has no session, and its file may be a copy.
  let session = await findSession();
  if (session) {
    root.querySelector(".note").remove();
    root.querySelector(".live").style.display = "";
  }
})();
