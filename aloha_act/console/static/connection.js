// The WebSocket client, and the DOM helpers that all tabs share.
"use strict";

const MAX_AGE_MS = 700; // older data is not shown as live
const RECONNECT_DELAY_MS = 500;

const getElement = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Set the text only if it changed, so that it stays selectable and screen readers do not repeat it.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Replace the children with `build(data)` only if `data` changed, so that no click is lost.
function renderChildren(node, data, build) {
  const key = JSON.stringify(data);
  if (node.renderedKey !== key) node.replaceChildren(...build(data));
  node.renderedKey = key;
}

function showToast(text, isSuccess = false) {
  const node = getElement("toast");
  Object.assign(node, { textContent: text, className: `shown ${isSuccess ? "good" : "bad"}` });
  clearTimeout(node.timer);
  node.timer = setTimeout(() => node.classList.remove("shown"), isSuccess ? 2500 : 6000);
}

// A WebSocket that reconnects automatically. A message that cannot be sent is dropped, never queued.
// Incoming messages go to `onMessage` if it is given, and otherwise resolve `sendRequest` calls in order.
class Connection {
  constructor(path, onMessage) {
    Object.assign(this, { path, onMessage, pendingRequests: [] });
    this.connect();
  }

  get isOpen() {
    return this.socket.readyState === WebSocket.OPEN;
  }

  connect() {
    const socket = (this.socket = new WebSocket(`ws://${location.host}/${this.path}${location.search}`));
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }) => (this.onMessage ?? this.pendingRequests.shift())(data);
    socket.onclose = () => this.reconnect();
  }

  reconnect() {
    Object.assign(this.socket, { onmessage: null, onclose: null }).close();
    this.pendingRequests.splice(0).forEach((resolve) => resolve(null));
    clearTimeout(this.reconnectTimer);
    this.reconnectTimer = setTimeout(() => this.connect(), RECONNECT_DELAY_MS);
  }

  // Send `message` as JSON, and return whether the connection was open.
  send(message) {
    if (this.isOpen) this.socket.send(JSON.stringify(message));
    return this.isOpen;
  }

  // Resolve to the response, or to null if the connection fails first.
  sendRequest(message = {}) {
    return new Promise((resolve) => (this.send(message) ? this.pendingRequests.push(resolve) : resolve(null)));
  }

  // Send a request every `periodMs` while the page is visible and `isEnabled()`. `onResponse` also
  // receives the request's time, which bounds the response's age whatever the transfer time.
  async startPolling(periodMs, isEnabled, onResponse) {
    for (;;) {
      const requestTime = performance.now();
      const response = !document.hidden && isEnabled() && (await this.sendRequest());
      try {
        if (response) await onResponse(response, requestTime);
      } catch (error) {
        reportError(error);
      }
      await sleep(requestTime + periodMs - performance.now());
    }
  }
}
